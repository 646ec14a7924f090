"""Writes a family's C++ from one set of templates. What cannot be generated is a stub, marked TODO(port)."""
