"""Forecasts of the level of churn: the base rate, longer horizons and new clients."""
