"""The effect of policy shocks on churn, overall and for each client."""
