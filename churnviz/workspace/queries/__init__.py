"""The dashboard's read-only queries on a run."""
