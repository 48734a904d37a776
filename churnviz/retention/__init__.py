"""Retention actions, their simulated return, the budget optimiser and campaigns."""
