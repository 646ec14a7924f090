"""Finds the first faulty layer of a sub-model, by feeding each of its modules the reference's input."""
