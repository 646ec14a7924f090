"""Probes: a conversation, its images and its generation settings."""
