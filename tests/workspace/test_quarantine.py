import json
import shutil
import sys

import pandas as pd
import pytest
from typer.testing import CliRunner

import churnviz
from churnviz.cli import app, main
from churnviz.errors import QuarantinedRunError
from churnviz.workspace.opt_outs import get_opted_out_ids
from churnviz.workspace.paths import DATABASE_NAME, MARKER_NAME
from churnviz.workspace.runs import approve_run, open_run


def convert_to_cents(events, start="2025-12-01"):
    return events.assign(
        amount=events["amount"].mask(events["time"] >= start, events["amount"] * 100)
    )


def test_a_broken_run_is_the_default_only_after_approval(store_run, make_events, workspace):
    events = make_events()
    sound = store_run(events, "2025-12-01")
    clients = pd.DataFrame({"client_id": range(1, 101), "do_not_contact": [True] + [None] * 99})
    broken = store_run({"transactions": convert_to_cents(events), "clients": clients})
    assert broken.is_quarantined and not sound.is_quarantined
    assert open_run(workspace).id == sound.id
    assert list(get_opted_out_ids(sound)) == ["1"]
    assert approve_run(workspace, broken.id) == []
    assert open_run(workspace).id == broken.id and not broken.is_quarantined


def test_a_rollback_holds_until_a_new_run_is_made(store_run, make_events, workspace):
    events = make_events()
    october, november = (store_run(events, as_of) for as_of in ("2025-11-01", "2025-12-01"))
    broken = store_run(convert_to_cents(events))
    assert approve_run(workspace, october.id) == [november.id]
    store_run(events, "2025-10-01")
    assert open_run(workspace).id == october.id and broken.is_quarantined
    corrected = store_run(events, "2025-12-01")
    assert open_run(workspace).id == corrected.id
    approve_run(workspace, november.id)
    assert open_run(workspace).id == november.id


def test_approval_makes_another_data_set_the_default(store_run, make_events, workspace):
    first, second = (store_run(make_events(seed)) for seed in (1, 2))
    assert open_run(workspace).id == second.id
    assert approve_run(workspace, first.id) == []
    assert open_run(workspace).id == first.id


def test_an_approved_break_does_not_quarantine_the_next_month(store_run, make_events, workspace):
    events = convert_to_cents(make_events(), "2025-11-01")
    approve_run(workspace, store_run(events, "2025-12-01").id)
    run = store_run(events)
    assert run.manifest.feed.alerts and not run.is_quarantined


def test_a_quarantine_survives_the_loss_of_the_store(store_run, make_events, workspace):
    store_run(convert_to_cents(make_events()))
    for name in (DATABASE_NAME, MARKER_NAME):
        (workspace / name).unlink()
    with pytest.raises(QuarantinedRunError, match="churnviz approve"):
        open_run(workspace)


def test_changed_ids_from_the_same_source_are_quarantined(store_run, make_events, tmp_path):
    events, directory = make_events(), tmp_path / "export"
    directory.mkdir()
    events.to_csv(directory / "transactions.csv", index=False)
    store_run(directory, "2025-12-01")
    events.assign(client_id="K" + events["client_id"]).to_csv(directory / "transactions.csv")
    run = store_run(directory)
    assert run.is_quarantined and "under the same id" in run.manifest.feed.alerts[0]


def test_nothing_leaves_a_quarantined_score(small_bank, small_run, tmp_path, monkeypatch):
    workspace = shutil.copytree(small_run.workspace, tmp_path / "workspace")
    data = shutil.copytree(small_bank, tmp_path / "data")
    transactions, links = (
        pd.read_parquet(data / f"{n}.parquet") for n in ("transactions", "links")
    )
    convert_to_cents(transactions).to_parquet(data / "transactions.parquet")
    links["kind"] = links["kind"].astype("str").mask(links.index == links["time"].idxmax(), "fax")
    links.to_parquet(data / "links.parquet")

    def get_exit_status(*arguments):
        command = ["churnviz", *map(str, arguments), "--workspace", str(workspace)]
        monkeypatch.setattr(sys, "argv", command)
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code

    result = CliRunner().invoke(app, ["score", str(data), "--workspace", str(workspace), "--json"])
    summary = json.loads(result.stdout)
    assert (result.exit_code, summary["is_quarantined"]) == (3, True)
    scale_alert, unseen_alert = summary["feed_alerts"]
    assert "In transactions, the typical size of 'amount'" in scale_alert
    assert "never saw: 'fax'" in unseen_alert
    run = open_run(workspace, summary["run"])
    assert open_run(workspace).id == small_run.id
    commands = [
        ["export", "scores", "--out", tmp_path / "out.csv"],
        ["plan", "--out", tmp_path / "out.csv"],
        ["report", "--out", tmp_path / "out.html"],
        ["campaign", "create", "january"],
        ["score", data],
    ]
    assert [get_exit_status(*command, "--run", run.id) for command in commands] == [3] * 5
    assert not list(tmp_path.glob("out.*"))
    for export in (run.scores, lambda: churnviz.plan(run)):
        with pytest.raises(QuarantinedRunError):
            export()
    assert get_exit_status("approve", run.id) == get_exit_status(*commands[0]) == 0
    assert len(pd.read_csv(tmp_path / "out.csv")) == summary["at_risk"]
