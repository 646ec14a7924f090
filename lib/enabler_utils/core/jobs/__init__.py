"""Child processes: one typed protocol for all of them, their libraries, and the folders that they make."""
