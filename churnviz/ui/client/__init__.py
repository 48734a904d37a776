"""Sections of the Client page."""
