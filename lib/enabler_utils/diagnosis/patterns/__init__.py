"""General models of a difference between two arrays, each put into plain words. They describe, and prove no cause."""
