"""One module per stage. Each has `compare(pair)`, which returns its checks of one turn."""
