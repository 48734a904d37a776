"""Screens for target leakage: columns that were written or changed after the outcome."""
