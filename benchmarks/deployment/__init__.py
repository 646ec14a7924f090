"""`enabler evaluate` on trained weights: its remedy beside NNCF's, and its speed beside who-what-benchmark."""
