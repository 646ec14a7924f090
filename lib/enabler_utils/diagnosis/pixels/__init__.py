"""What the hypotheses about pixels share: a measure of what is left, and replays of the preprocessing."""
