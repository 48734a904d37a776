"""Incremental TGN scoring from an event stream. See docs/streaming.md."""
