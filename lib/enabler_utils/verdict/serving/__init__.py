"""The model as it is served: under conditions, with an adapter or a request's settings, and behind a server."""
