"""Sections of the Simulator page."""
