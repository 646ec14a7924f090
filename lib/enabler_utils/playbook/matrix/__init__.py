"""`enabler matrix`: many models, formats, back ends and builds, each combination one cell on a Dask worker."""
