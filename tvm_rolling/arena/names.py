"""Identifiers and comments that are safe in C, whatever text they are made from."""

from __future__ import annotations

import re
import unicodedata

_LONGEST_STEM = 40
# Anything but printable ASCII, a backslash, a star beside a slash, and the middle of a trigraph.
_UNSAFE_IN_COMMENT = re.compile(r"[^ -~]|\\|(?<=/)\*|\*(?=/)|(?<=\?)\?")


def display_name(buffer: object) -> str:
    """Return what a buffer or a statement is called in messages."""
    return str(getattr(buffer, "name", None) or buffer)


def identifier_stem(text: str, fallback: str) -> str:
    """Return the text as ASCII words joined by single underscores, starting with a letter.

    Leading and doubled underscores would make names that C or C++ reserves.
    """
    unaccented = "".join(
        char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char)
    )
    stem = "_".join(re.findall("[A-Za-z0-9]+", unaccented))
    return stem if stem[:1].isalpha() else f"{fallback}_{stem}".rstrip("_")


def comment(text: str) -> str:
    """Return a one-line C comment, with ``\\u`` escapes for all that could end or splice it."""
    escaped = _UNSAFE_IN_COMMENT.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
    return f"/* {escaped} */"


class UniqueNames:
    """Hands out identifiers that stay distinct when they are upper-cased."""

    def __init__(self) -> None:
        self._last_suffix: dict[str, int] = {}

    def claim(self, text: str, fallback: str) -> str:
        """Return a fresh identifier that resembles the text."""
        name = stem = identifier_stem(text, fallback)[:_LONGEST_STEM].rstrip("_")
        while name.upper() in self._last_suffix:
            self._last_suffix[stem.upper()] += 1
            name = f"{stem}_{self._last_suffix[stem.upper()]}"
        self._last_suffix[name.upper()] = 0
        return name
