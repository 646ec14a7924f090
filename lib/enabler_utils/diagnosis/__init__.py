"""Diagnosis: hypotheses tested against a divergence, until one explains it."""
