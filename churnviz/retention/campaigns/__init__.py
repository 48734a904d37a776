"""Campaigns: a frozen client list with a holdout, and the measurement of its effect."""
