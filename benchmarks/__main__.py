"""Time the commands, the Python entry points and the pages, each beside its baseline.

python -m benchmarks [--only small|large] [--keep DIRECTORY]

Both inputs use a seed that was not used in development. With --keep, the commands' output is in
DIRECTORY/SIZE/output.txt.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

import churnviz
from benchmarks.pages import time_call, time_pages
from benchmarks.tgn_speed import time_pyg_epoch
from benchmarks.timing import measure_command

INPUTS = {"small": ("telco", 8_000), "large": ("bank", 45_000)}
SEED = 271
PYG_EVENTS = 100_000
PYG_LABEL = "one epoch of PyG's example"
READ_FILES = "[pandas.read_parquet(file) for file in Path(sys.argv[1]).glob('*.parquet')]"
READ_SCORES = "scores = pandas.read_parquet(sys.argv[1])"


def time_script(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return time_call(subprocess.check_call, command)


def time_pandas_script(code, *arguments):
    return time_script(f"import sys, pandas; from pathlib import Path; {code}", *arguments)


def print_row(name, duration, baseline_label="", baseline_duration=None):
    comparison = (
        f"{baseline_duration:9.2f} s{duration / baseline_duration:7.2f}x  {baseline_label}"
        if baseline_duration
        else ""
    )
    print(f"{name:28}{duration:8.2f} s{comparison}", flush=True)


def time_commands(directory, kind, client_count):
    """Time each command, and return the duration of PyG's epoch in seconds."""
    data, workspace = directory / "data", ["--workspace", directory / "workspace"]

    def time_command(name, *arguments, baseline=()):
        with (directory / "output.txt").open("a") as output:
            duration, gigabytes = measure_command(*name.split(), *arguments, output=output)
        print_row(name + f", in {gigabytes:.1f} GB" * (duration > 10), duration, *baseline)
        return duration

    time_command("--help", baseline=("importing typer", time_script("import typer")))
    time_command("demo", data, "--kind", kind, "--clients", client_count, "--seed", SEED)
    read_baseline = "pandas reading the files", time_pandas_script(READ_FILES, data)
    time_command("check", data, baseline=read_baseline)

    epoch = PYG_LABEL, time_pyg_epoch(churnviz.load(data), 100, 200, PYG_EVENTS)
    build_seconds = time_command("build", data, *workspace, baseline=epoch)
    score_seconds = time_command("score", data, *workspace, baseline=epoch)
    time_command("stream", "--demo", *workspace, baseline=("score", score_seconds))
    time_command("study", *workspace, baseline=epoch)
    time_command(
        "federate try",
        data,
        "--workspace",
        directory / "branches",
        baseline=("build", build_seconds),
    )

    scores, out = (
        churnviz.open_run(workspace[1]).directory / "scores.parquet",
        directory / "scores.csv",
    )
    write_seconds = time_pandas_script(
        f"{READ_SCORES}; scores.to_csv(sys.argv[2])", scores, directory / "all.csv"
    )
    time_command(
        "export scores", "--out", out, *workspace, baseline=("pandas writing them", write_seconds)
    )
    read_baseline = "pandas reading the scores", time_pandas_script(READ_SCORES, scores)
    for name, *arguments in (
        ("show models",),
        ("show network",),
        ("plan",),
        ("report", "--out", directory / "report.html"),
        ("campaign create", "next"),
        ("campaign export", "next", "--out", directory / "crm.csv"),
        ("campaign outcomes", "next", directory / "outcomes.csv"),
        ("campaign withdraw", "next", "--reason", "a benchmark"),
        ("campaign list",),
    ):
        if name == "campaign outcomes":
            reached = pd.read_csv(directory / "crm.csv", dtype=str)[["client_id"]].assign(
                reached="yes"
            )
            reached.to_csv(arguments[1], index=False)
        time_command(name, *arguments, *workspace, baseline=read_baseline)
    if (past_campaign := data / "past_campaign.csv").exists():  # Only the bank has run one.
        time_command("campaign import", "past", past_campaign, *workspace, baseline=read_baseline)
        time_command("campaign measure", "past", *workspace, baseline=read_baseline)
        time_command("campaign pool", *workspace, baseline=read_baseline)
        time_command("campaign learn", *workspace, baseline=epoch)
    return epoch[1]


def time_python_api(directory, epoch_seconds):
    """Time the Python entry points, with the libraries imported and nothing cached."""
    data, workspace = directory / "data", directory / "python"
    read_baseline = sum(time_call(pd.read_parquet, file) for file in data.glob("*.parquet"))
    print_row(
        "churnviz.load", time_call(churnviz.load, data), "pandas reading the files", read_baseline
    )
    print_row(
        "churnviz.build", time_call(churnviz.build, data, workspace), PYG_LABEL, epoch_seconds
    )
    print_row(
        "churnviz.score", time_call(churnviz.score, data, workspace), PYG_LABEL, epoch_seconds
    )
    run = churnviz.open_run(workspace)
    read_baseline = (
        "pandas reading the scores",
        time_call(pd.read_parquet, run.directory / "scores.parquet"),
    )
    print_row(
        "open_run().scores()",
        time_call(lambda: churnviz.open_run(workspace).scores()),
        *read_baseline,
    )
    print_row("churnviz.plan", time_call(churnviz.plan, run))
    print_row("  with another budget", time_call(churnviz.plan, run, 2_000))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--only", choices=INPUTS)
    parser.add_argument("--keep", type=Path)
    options, problems = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as temp_directory:
        for size in [options.only] if options.only else INPUTS:
            print("\nA simulated {} of {:,} clients".format(*INPUTS[size]))
            print(f"{'':28}{'ours':>10}{'baseline':>11}{'ratio':>8}")
            directory = (options.keep or Path(temp_directory)) / size
            directory.mkdir(parents=True)
            time_python_api(directory, time_commands(directory, *INPUTS[size]))
            problems += time_pages(directory / "workspace")
    sys.exit(bool(problems))
