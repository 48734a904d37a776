import json
import signal

import pandas as pd
import pytest
from typer.testing import CliRunner

from churnviz.cli import app
from churnviz.errors import InputError


@pytest.fixture
def invoke_stream(run, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *handler: None)

    def invoke_command(*options):
        command = ["stream", f"--workspace={run.workspace}", *map(str, options)]
        return CliRunner().invoke(app, command, catch_exceptions=False)

    return invoke_command


def test_a_replay_writes_the_risks_and_one_json_object(invoke_stream, scenario, tmp_path):
    out = tmp_path / "risks.parquet"
    result = invoke_stream(
        "--replay", scenario.data, "--until", scenario.until, "--out", out, "--json"
    )
    assert json.loads(result.stdout)["time"] == f"{scenario.until}T00:00:00"
    written = pd.read_parquet(out).set_index("client_id")["risk_tgn"]
    assert written.to_dict() == pytest.approx(scenario.expected.to_dict(), abs=1e-4)


def test_an_empty_replay_returns_the_runs_risks(invoke_stream, scenario, run, tmp_path):
    invoke_stream(
        "--replay", scenario.data, "--until", "2026-01-01", "--out", tmp_path / "risks.parquet"
    )
    written = pd.read_parquet(tmp_path / "risks.parquet")
    assert list(written["risk_tgn"]) == sorted(run.scores()["risk_tgn"], reverse=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--demo", "--folder", "x"], "one source"),
        (["--topic", "events"], "go together"),
        (["--speed", "5"], "is for --replay"),
        (["--out", "risks.txt"], "must end in"),
        (["--until", "2025-06-01"], "before the date of run"),
        (["--folder", "absent"], "does not exist"),
        (["--demo"], "not built on the demo"),
        (["--once", "--until", "2026-06-01"], "look silent"),
    ],
)
def test_bad_options_name_the_cause(invoke_stream, options, message):
    with pytest.raises(InputError, match=message):
        invoke_stream(*options)
