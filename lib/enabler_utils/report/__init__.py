"""Everything that people look at: notebook displays, plots, HTML pages and terminal text."""
