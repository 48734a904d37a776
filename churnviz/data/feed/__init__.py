"""Feed checks: gaps inside the history, and breaks at its end."""
