"""Limits that parameters and conversation files share."""

MAX_NEW_TOKENS = 32_768
MAX_BEAMS = 64
MAX_GIVEN_FRAMES = 768
