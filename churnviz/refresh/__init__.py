"""The unattended cycle of `churnviz refresh`. See docs/refresh.md."""
