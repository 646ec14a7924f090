"""Causes that lie in how a model is served, and not in its graphs or its port."""
