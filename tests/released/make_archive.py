"""Write a small workspace, and the answers about it, with the churnviz that is on the import path.

Run it from a checkout of the release: python PATH/TO/make_archive.py format-N.tar.xz
"""

import contextlib
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pandas as pd

import churnviz
from churnviz.data.demo import write_demo
from churnviz.learn import training
from churnviz.retention.planning.saved_scenarios import save_scenario
from churnviz.retention.presets import BEST


def run_command(command):
    line = [sys.executable, "-m", "churnviz", *command.split()]
    return subprocess.check_output(line, text=True)


def write_workspace():
    training.SEEDS = 1
    write_demo(Path("bank"), "bank", 400, 3, churn_rate=0.05)
    first_run = churnviz.build("bank", as_of="2025-11-02")
    run_command("campaign create autumn --action automated_notification --budget 2000")
    run_command("campaign export autumn --out autumn.csv")
    replies = pd.read_csv("autumn.csv")[["client_id"]].head(12).assign(reached="yes")
    replies.assign(accepted=["yes", "no", "no"] * 4).to_csv("replies.csv", index=False)
    run_command("campaign outcomes autumn replies.csv")

    clients = first_run.sql("SELECT id AS client_id FROM nodes ORDER BY node LIMIT 160")
    clients.assign(time="2025-05-01", action=["Manager outreach", "control"] * 80).to_csv(
        "summer.csv", index=False
    )
    run_command("campaign import summer summer.csv")

    second_run = churnviz.score("bank")
    run_command("campaign create winter --action generic_email --budget 100")
    scenario = BEST.model_copy(update={"name": "Q1 plan", "budget": 900.0, "currency": "€"})
    save_scenario(second_run, scenario, churnviz.plan(second_run, scenario=scenario).summary())


def write_answers():
    Path("expected").mkdir()
    Path("expected/campaigns.json").write_text(run_command("campaign list --json"))
    for name in ("autumn", "summer"):
        Path(f"expected/{name}.json").write_text(run_command(f"campaign measure {name} --json"))
    run_command("export scores --out expected/scores.parquet")
    run_command("campaign export winter --holdout --out expected/winter-holdout.csv")


if __name__ == "__main__":
    archive_path = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        write_workspace()
        write_answers()
        with tarfile.open(archive_path, "w:xz") as archive:
            for name in ("bank", "models", "expected"):
                archive.add(name)
