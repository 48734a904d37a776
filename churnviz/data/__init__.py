"""Data loading, the Dataset, churn rules and labels, and the simulated demos."""
