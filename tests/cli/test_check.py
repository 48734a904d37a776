import json
import subprocess
import sys

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from churnviz.cli import app


def write_calls(directory):
    """Write 100 days of calls with a gap, a partial last day, a call centre and ten churners."""
    rng = np.random.default_rng(0)
    days = [day for day in range(100) if not 40 <= day < 48]
    rows = [
        (
            f"c{caller}",
            "desk" if rng.random() < 0.2 else f"c{(caller + rng.integers(1, 4)) % 80}",
            day,
        )
        for day in days
        for caller in range(5 if day == 99 else 70 if day >= 70 else 80)
    ]
    links = pd.DataFrame([*rows, rows[0]], columns=["source", "target", "time"])
    links["time"] = pd.Timestamp("2024-01-01 09:00") + pd.to_timedelta(links["time"], unit="D")
    links.to_csv(directory / "links.csv", index=False)
    return links


def test_profile_detects_injected_anomalies(tmp_path):
    links = write_calls(tmp_path)
    (tmp_path / "other.toml").write_text("[churn]\ndays = 30")
    arguments = ["check", str(tmp_path), "--settings", str(tmp_path / "other.toml")]
    profile = json.loads(CliRunner().invoke(app, [*arguments, "--json", "--every-rule"]).stdout)
    assert (profile["clients"], profile["links"], profile["transactions"]) == (81, len(links), 0)
    assert (profile["first"], profile["last"]) == ("2024-01-01T09:00:00", "2024-04-09T09:00:00")
    assert profile["gaps"] == [{"from": "2024-02-10", "to": "2024-02-17", "days": 8}]
    assert profile["unfinished_from"] == "2024-04-09"
    assert profile["false_hubs"] == [{"id": "desk", "contacts": 80}]
    assert profile["duplicates"]["links"] == 1
    assert profile["churn"]["periods"][-1] == {"start": "2024-03-11", "at_risk": 80, "left": 10}
    day_rules = [rule for rule in profile["rules"] if rule["months"] is None]
    assert [rule["days"] for rule in day_rules if not rule["can_build"]] == [60, 90, 180]
    assert "12.5%  of 80 at risk on 2024-03-11" in CliRunner().invoke(app, arguments).stdout


def test_bad_input_exits_with_2_and_no_traceback(tmp_path):
    (tmp_path / "transactions.csv").write_text("client_id,time\na,2024-01-01\nb,soon\n")
    command = [sys.executable, "-m", "churnviz", "check", tmp_path, "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert "transactions.csv, column 'time', row 3: 'soon'" in result.stderr
    assert "Traceback" not in result.stderr
