"""What happened: churn by calendar period, from a run's tenure intervals."""
