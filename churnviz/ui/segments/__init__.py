"""Sections of the Segments page."""
