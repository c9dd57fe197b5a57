"""Reads IR and returns records: what is touched, when, and what may be left out."""
