"""Runners: implementations that turn a probe into a trace, each in a child process."""
