"""What `score` takes from its parent run, where their inputs are unchanged."""
