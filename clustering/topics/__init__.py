"""Word topics and their magnitudes."""
