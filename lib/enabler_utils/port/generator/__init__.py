"""Writes a family's C++ from its description. What cannot be translated is a stub, marked TODO(port)."""
