"""Precision: what is stored and computed in which type, and which differences that explains."""
