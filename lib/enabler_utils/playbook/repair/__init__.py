"""After a comparison has diverged: a corrected folder, or a patch for GenAI, and the proof of either."""
