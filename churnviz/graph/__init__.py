"""Contact graph snapshots, node metrics, communities, segments, layout and rewiring."""
