"""The passes. They build IR from the decisions of the layers below."""
