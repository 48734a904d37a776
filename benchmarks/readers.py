"""Time the commands that read a run, `churnviz.plan`, and the first visit of a branch's user.

python -m benchmarks.readers WORKSPACE [--branch NAME]
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import churnviz
from benchmarks.pages import time_call
from benchmarks.timing import measure_command
from churnviz.workspace.scopes.creation import open_scoped_workspace


def time_readers(workspace, branch):
    with tempfile.TemporaryDirectory() as directory:
        commands = {
            "plan": ["--out", f"{directory}/plan.csv"],
            "report": ["--out", f"{directory}/report.html"],
            "show churn": [],
            "show value": [],
            "show models": [],
            "show network": [],
            "export scores": ["--out", f"{directory}/scores.csv"],
        }
        for name, options in commands.items():
            seconds, gigabytes = measure_command(*name.split(), *options, "--workspace", workspace)
            print(f"{name:36}{seconds:6.1f} s{gigabytes:6.1f} GB", flush=True)
    print(f"{'churnviz.plan':36}{time_call(churnviz.plan, workspace):6.1f} s")
    budget = churnviz.plan(workspace).cost / 2
    print(f"{'With another budget':36}{time_call(churnviz.plan, workspace, budget):6.1f} s")
    if branch:
        scope = open_scoped_workspace(workspace, [branch])
        seconds = time_call(lambda: churnviz.open_run(scope).directory)
        print(f"{'Copying a run for one branch':36}{seconds:6.1f} s")
        shutil.rmtree(scope)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--branch", help="its cached copy must not exist, and is deleted")
    time_readers(**vars(parser.parse_args()))
