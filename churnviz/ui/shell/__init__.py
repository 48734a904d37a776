"""What surrounds every page: navigation, the run picker, URL state and caching."""
