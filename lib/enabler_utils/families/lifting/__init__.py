"""Lifts the arithmetic of a processor out of its own code, as pure functions on views.

The processor runs on pictures whose pixels spell their own place (`canvases`), while every value that it computes is
recorded (`tape`). Its source is then rewritten (`expressions`, `statements`). Arithmetic stays as it is. What works on
tensors is replaced by the simplest formula that gives the recorded values (`guesses`). `tidy` drops the rest.
"""
