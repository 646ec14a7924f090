"""Step 1: inspect a model, compare it with the families that GenAI has, and write both down as `analysis.md`."""
