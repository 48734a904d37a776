"""The command lines of the current and the released manuals parse against the real CLI."""

import re
import shlex

import pytest
import typer.main

from churnviz.cli import app
from tests.docs.manual import ALL_PAGES, MANUAL_PAGES, ROOT

CLI = typer.main.get_command(app)
PLACEHOLDER_VALUES = {"N": "5", "X": "5", "DATE": "2026-01-01", "DIR": "."}
OTHER_PROGRAMS_OPTIONS = {"--events", "--server.port", "--server.address"}


def split_words(line):
    """Split a command line, with its [optional parts] included and its placeholders filled."""
    words = shlex.split(re.sub(r"[][]", "", line), comments=True)
    return [PLACEHOLDER_VALUES.get(word, word) for word in words]


def list_shell_commands(page):
    text = "\n".join(page.get_code_blocks("sh", "console", "")).replace("\\\n", " ")
    lines = [re.sub(r"^\s*([A-Z_]+=\S+\s+)*", "", line) for line in re.split(r"\n|&&", text)]
    return [split_words(line) for line in lines if line.strip()]


def find_command(words):
    """Return the command that the first words name, and the remaining words."""
    command = CLI
    while words and words[0] in getattr(command, "commands", ()):
        command, words = command.commands[words[0]], words[1:]
    return command, words


def list_options(command):
    options = {name for p in command.params for name in (*p.opts, *p.secondary_opts)}
    subcommands = getattr(command, "commands", {}).values()
    return options.union(["--help"], *map(list_options, subcommands))


def parse_command(words):
    """Parse the arguments and convert their values, without running the command."""
    command, arguments = find_command(words)
    assert not hasattr(command, "commands"), f"{words} names no command"
    command.make_context("churnviz", arguments)


@pytest.mark.parametrize("page", ALL_PAGES, ids=str)
def test_command_lines_parse(page):
    for words in list_shell_commands(page):
        if words[:1] == ["churnviz"]:
            parse_command(words[1:])


@pytest.mark.parametrize(
    "line",
    ["biuld DATA", "campaign", "build", "build DATA --sede 1", "plan --budget high", "plan extra"],
)
def test_an_invalid_command_line_does_not_parse(line):
    with pytest.raises(
        Exception, match=r"names no command|Missing|No such|valid number|unexpected"
    ):
        parse_command(line.split())


@pytest.mark.parametrize("page", ALL_PAGES, ids=str)
def test_commands_and_options_in_sentences_exist(page):
    for span in page.code_spans:
        words = span.removeprefix("churnviz ").split()
        if span.startswith(("churnviz ", "--")) or words[0] in CLI.commands:
            command, arguments = find_command(words)
            if hasattr(command, "commands") and arguments:
                assert arguments[0].startswith("--"), span
            options = set(re.findall(r"--[\w.-]+", span)) - OTHER_PROGRAMS_OPTIONS
            assert options <= list_options(command), span


@pytest.mark.parametrize("page", MANUAL_PAGES, ids=str)
def test_benchmark_options_and_make_targets_exist(page):
    for line in [*page.code_spans, *map(" ".join, list_shell_commands(page))]:
        if match := re.match(r"python (?:-m )?benchmarks[./]?(\w*)", line):
            script = (ROOT / "benchmarks" / f"{match[1] or '__main__'}.py").read_text()
            assert all(f'"{option}"' in script for option in re.findall(r"--[\w-]+", line)), line
        if match := re.match(r"make (\S+)", line):
            assert re.search(rf"^\.PHONY:.* {match[1]}\b", (ROOT / "Makefile").read_text(), re.M)


@pytest.mark.parametrize(
    "path", list(ROOT.glob("tests/released/options-*.txt")), ids=lambda p: p.name
)
def test_every_released_command_keeps_its_options(path):
    for line in path.read_text().splitlines():
        command, options = find_command(line.split())
        assert set(options) <= list_options(command), line
