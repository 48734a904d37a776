"""The Network effects page."""
