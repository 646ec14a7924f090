"""Plants faults in the tiny models, and counts how many the comparison finds and the diagnosis names."""
