"""Decides what to inline, where to cut and how to tile. Builds no IR."""
