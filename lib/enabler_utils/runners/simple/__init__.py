"""Runners of one file each. A file defines `KIND` and its `Adapter`, and imports no heavy library at its top."""
