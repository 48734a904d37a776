"""Features of each client at a cutoff."""
