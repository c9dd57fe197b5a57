"""What the passes did to a module, and the memory that it needs."""

from .summary import Report, report

__all__ = ["Report", "report"]
