"""One module per stage. Each has `compare(pair)`, which returns its measurements of one turn."""
