"""The model: its source, its files, its export and its twin."""
