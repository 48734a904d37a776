"""Erasure of a client from each kind of stored file. `churnviz.erasure` orders the steps."""
