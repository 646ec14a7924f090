"""What runs inside a runner's child process. Only here are the heavy libraries imported.

The GenAI runner may live in the user's own interpreter, so the shared modules need nothing but NumPy.
"""
