"""Every `@hypothesis` in a module of this package is found by itself. See docs/troubleshooting.md."""
