"""Random mutations of exported graphs, and whether the search names their layer."""
