"""Comparison: two traces judged stage by stage."""
