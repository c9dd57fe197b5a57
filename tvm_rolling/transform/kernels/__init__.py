"""Writes the loops of a cascade from its plan."""
