"""The typed JSON documents of a run, one module each."""
