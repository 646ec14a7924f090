"""Traces: what a runner really fed to and got from each sub-model, sorted into stages and saved."""
