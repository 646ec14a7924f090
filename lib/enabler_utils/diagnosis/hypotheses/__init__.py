"""Each cause in a module of this package is found by itself. Its tests and its repairs lie beside it."""
