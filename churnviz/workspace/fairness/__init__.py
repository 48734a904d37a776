"""Fairness by group of each sensitive column: of the risks, and of any selection of clients."""
