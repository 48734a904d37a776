"""Pure functions that build figures, network drawings and the report."""
