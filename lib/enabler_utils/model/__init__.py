"""The model: its files, its export, its twin and its analysis."""
