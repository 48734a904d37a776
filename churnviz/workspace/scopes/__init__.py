"""Access by branch. A scoped workspace is a derived workspace with only some branches' clients.

Its path replaces the workspace's, so every query, file read and cache key is restricted without
a change. Its runs and its store are built from allowlists: anything else raises AccessDeniedError.
"""
