"""What a plan does about serving: its parameters, the conditions, a server's answers, and reproductions."""
