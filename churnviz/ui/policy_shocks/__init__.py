"""The Policy shocks page."""
