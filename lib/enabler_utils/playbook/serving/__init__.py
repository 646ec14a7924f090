"""What a plan does about serving: its parameters, the conditions, and a server's answers."""
