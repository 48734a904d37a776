"""Flat tables: one row for each client, with a churn column and no dated events."""
