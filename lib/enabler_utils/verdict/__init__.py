"""Measurements of two runners stage by stage, the audit of their files, and the judge."""
