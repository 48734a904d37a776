"""Metrics, calibration, and the comparison and selection of models."""
