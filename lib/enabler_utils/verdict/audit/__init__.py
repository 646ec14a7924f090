"""Accounts for every tensor and setting in the user's files, and says what a verdict covers."""
