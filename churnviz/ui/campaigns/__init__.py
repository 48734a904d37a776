"""Sections of the Campaigns page."""
