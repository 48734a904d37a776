"""The workspace: stored runs, the SQLite store, consent, background jobs and queries."""
