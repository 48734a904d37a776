import sys

import pytest

from churnviz.cli import main


@pytest.fixture
def run_command(monkeypatch, capsys):
    """Return a function that runs `churnviz ARGUMENTS` and gives its exit status and output."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["churnviz", *map(str, arguments)])
        with pytest.raises(SystemExit) as raised:
            main()
        return raised.value.code, "".join(capsys.readouterr())

    return run_command
