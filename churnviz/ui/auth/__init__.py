"""Sign-in, roles and the checks on each request."""
