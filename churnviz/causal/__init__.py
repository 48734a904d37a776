"""Causal estimates: churn spread between contacts, and the effects of shocks and campaigns."""
