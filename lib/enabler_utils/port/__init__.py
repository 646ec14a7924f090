"""From a verified prototype to a GenAI pull request: the C++ port, its build, its tests and its diff."""
