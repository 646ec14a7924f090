"""A small folder with which someone else sees a divergence, without this package."""
