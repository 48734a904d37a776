import json
import sys

import pandas as pd
import pytest

from churnviz.cli import main


@pytest.fixture
def run_campaign(demo_workspace, monkeypatch, capsys):
    """Return a function that runs `churnviz campaign ARGUMENTS` and returns its output."""

    def run_command(*arguments, exits=0):
        argv = ["churnviz", "campaign", *arguments, "--workspace", demo_workspace]
        monkeypatch.setattr(sys, "argv", list(map(str, argv)))
        with pytest.raises(SystemExit) as raised:
            main()
        output = capsys.readouterr()
        assert raised.value.code == exits, output.err
        return json.loads(output.out) if "--json" in arguments else output.out + output.err

    return run_command


def test_import_and_measure_agree_with_the_files(run_campaign, demo_directory):
    file = demo_directory / "data" / "past_campaign.csv"
    clients = pd.read_parquet(demo_directory / "data" / "clients.parquet")
    rows = pd.read_csv(file).merge(
        clients.drop_duplicates("client_id", keep="last"), on="client_id"
    )
    days = (pd.to_datetime(rows["closed_at"]) - pd.to_datetime(rows["time"])).dt.days
    rate = (days < 30).groupby(rows["action"] == "control").mean()
    run_campaign("import", "past", file)
    result = run_campaign("measure", "past", "--json")
    assert result["effect"] == pytest.approx(rate[True] - rate[False])
    assert result["low"] < result["effect"] < result["high"]
    assert result["saved"] == pytest.approx(result["effect"] * (rows["action"] != "control").sum())
    assert "cost_per_saved" in result
    assert "Simulated data" in run_campaign("measure", "past")
    assert run_campaign("pool", "--json")["actions"][0]["campaigns"] == ["past"]
    assert "Manager outreach" in run_campaign("pool")


def test_create_export_outcomes_and_history(run_campaign, tmp_path):
    assert "can detect" in run_campaign("create", "june", "--budget", 2000, "--dry-run")
    summary = run_campaign("create", "june", "--budget", 2000, "--json")
    assert 0 < summary["cost"] <= 2000
    assert summary["exclusions"]["Do not contact"] > 0
    run_campaign("export", "june", "--out", tmp_path / "list.xlsx")
    run_campaign("export", "june", "--holdout", "--out", tmp_path / "held.csv")
    contacts = pd.read_excel(tmp_path / "list.xlsx", engine="calamine")
    holdout = pd.read_csv(tmp_path / "held.csv")
    assert (len(contacts), len(holdout)) == (summary["treated"], summary["control"])
    assert not holdout["client_id"].isin(contacts["client_id"]).any()

    contacts[:3].assign(reached="yes").to_csv(tmp_path / "back.csv")
    assert "Added 3 clients" in run_campaign("outcomes", "june", tmp_path / "back.csv")
    result = run_campaign("measure", "june", "--json")
    assert (result["verdict"], result["effect"], result["reached"]) == ("too early", None, 3)
    run_campaign("withdraw", "june", "--reason", "a trial")
    assert "withdrawn" in run_campaign("export", "june", "--out", tmp_path / "again.csv", exits=2)
    (entry,) = run_campaign("list", "--json")["campaigns"]
    operations = [row["did"] for row in entry["history"]]
    assert operations == ["created", "exported", "exported", "added outcomes", "withdrew"]
    assert "june (withdrawn)" in run_campaign("list")


def test_one_action_for_a_segment(run_campaign, demo_run, tmp_path):
    run_campaign("create", "hubs", "--segment", "hub", "--action", "generic_email")
    run_campaign("export", "hubs", "--out", tmp_path / "hubs.csv")
    contacts = pd.read_csv(tmp_path / "hubs.csv").merge(demo_run.scores(), on="client_id")
    assert (set(contacts["segment"]), set(contacts["action"])) == ({"hub"}, {"generic_email"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["measure", "nothing"], "no campaign 'nothing'"),
        (["create", "x", "--budget", "0"], "budget"),
        (["create", "x", "--budget", "-1"], "budget"),
        (["create", "x", "--holdout", "20"], "between 0 and 1"),
        (["create", "x", "--start", "2001-01-01"], "can be imported"),
        (["create", "x", "--action", "hug"], "no action 'hug'"),
        (["import", "x", "missing.csv"], "missing.csv"),
    ],
)
def test_bad_input_names_its_cause(run_campaign, arguments, message):
    assert message in run_campaign(*arguments, exits=2)
