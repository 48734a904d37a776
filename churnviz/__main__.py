"""Entry point for `python -m churnviz`."""

from churnviz.cli import main

if __name__ == "__main__":
    main()
