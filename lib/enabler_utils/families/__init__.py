"""One file or folder for each model type, with all that is particular to it. See docs/adding-a-family.md."""
