"""Is the loss of a deployment acceptable, and where does it come from?"""
