import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score
from typer.testing import CliRunner

import churnviz
from benchmarks.refreshes import write_broken_feed
from churnviz.cli import app
from churnviz.errors import InputError
from churnviz.refresh import cycle, retraining
from churnviz.refresh.cycle import RefreshOptions, refresh_workspace
from churnviz.refresh.webhook import WEBHOOK_VARIABLE, WebhookError
from churnviz.workspace.audit_log import read_audit_entries, verify_audit_log
from churnviz.workspace.runs import approve_run, list_run_ids

pytestmark = pytest.mark.usefixtures("warm_workers")


@pytest.fixture
def workspace(small_run, tmp_path):
    return shutil.copytree(small_run.workspace, tmp_path / "workspace")


@pytest.fixture
def webhook(monkeypatch):
    """A receiver on loopback, with the accepted `messages` and the `status` that it answers."""
    receiver = SimpleNamespace(messages=[], status=200)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            receiver.messages += [message] * (receiver.status == 200)
            self.send_response(receiver.status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv(WEBHOOK_VARIABLE, f"http://127.0.0.1:{server.server_port}/token")
        yield receiver
        server.shutdown()


def test_refresh_is_idempotent(small_bank, small_run, workspace, webhook, tmp_path):
    url = f"sqlite:///{tmp_path}/out.sqlite"
    options = RefreshOptions("2025-12-01", out=url, table="scores", keep_runs=1)
    webhook.status = 500
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(refresh_workspace, small_bank, workspace, options) for _ in range(2)]
    for future in futures:
        assert isinstance(future.exception(), WebhookError)
        assert "token" not in str(future.exception())
    webhook.status = 200
    command = ["refresh", str(small_bank), f"--workspace={workspace}", "--as-of=2025-12-01"]
    command += [f"--out={url}", "--table=scores"]
    summary = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    assert "already scored" in CliRunner().invoke(app, command).stdout
    assert list_run_ids(workspace) == [summary["run"], small_run.id]
    assert not summary["is_new"] and not summary["is_quarantined"]
    rows = pd.read_sql_table("scores", url)
    assert rows["client_id"].is_unique and len(rows) == summary["at_risk"]
    assert rows["risk"].sum() == pytest.approx(summary["expected_churn_count"])
    [message] = webhook.messages
    assert message["status"] == "ok" and message["client_count"] == len(rows)
    assert not any(client_id in json.dumps(message) for client_id in rows["client_id"])

    entries = read_audit_entries(workspace)
    entries = entries[entries["subject"] == f"run {summary['run']}"]
    assert entries["action"].tolist() == ["scored", *["exported", "refreshed"] * 4]
    assert not verify_audit_log(workspace).faults

    approve_run(workspace, small_run.id)
    assert refresh_workspace(small_bank, workspace, options).run.id == small_run.id


def test_failure_is_reported_without_its_message(workspace, webhook, tmp_path):
    with pytest.raises(InputError, match="C123"):
        refresh_workspace(tmp_path / "C123", workspace, RefreshOptions())
    [message] = webhook.messages
    assert message["status"] == "failed" and "C123" not in message["text"]


def test_pruning_keeps_what_is_needed(monkeypatch):
    def create_run(as_of, trained_in="0", is_quarantined=False):
        manifest = SimpleNamespace(as_of=as_of, trained_in=trained_in)
        fields = {"workspace": None, "dataset_id": "d", "is_quarantined": is_quarantined}
        return SimpleNamespace(id=str(as_of), manifest=manifest, **fields)

    runs = [*map(create_run, range(3)), *(create_run(as_of, "3") for as_of in range(3, 9))]
    runs.append(create_run(9, "3", is_quarantined=True))
    removed = []
    monkeypatch.setattr(cycle, "open_runs", lambda *arguments: runs)
    monkeypatch.setattr(cycle, "list_dependent_campaigns", lambda _, run_id: run_id == "1")
    monkeypatch.setattr(cycle, "remove_run", lambda _, run_id, action: removed.append(run_id))
    assert cycle.prune_runs(runs[7], 2) == tuple(removed) == ("0", "2", "4", "5")


@pytest.mark.slow
def test_broken_feed_is_not_written_back(small_bank, small_run, workspace, webhook, tmp_path):
    broken = write_broken_feed(small_bank, tmp_path / "broken", "2025-12-01")
    command = ["refresh", str(broken), f"--workspace={workspace}", "--as-of=2025-12-01", "--json"]
    result = CliRunner().invoke(app, [*command, f"--out={tmp_path}/out.db", "--table=scores"])
    assert result.exit_code == 3 and json.loads(result.stdout)["feed_alerts"]
    assert churnviz.open_run(workspace).id == small_run.id
    assert not (tmp_path / "out.db").exists()
    assert [message["status"] for message in webhook.messages] == ["quarantined"]


@pytest.mark.slow
@pytest.mark.parametrize(("sign", "outcome"), [(1, "replaced"), (-1, "rejected")])
def test_challenger_must_be_no_worse(small_bank, tmp_path, monkeypatch, sign, outcome):
    workspace = tmp_path / "workspace"
    first = refresh_workspace(small_bank, workspace, RefreshOptions("2025-09-01")).run
    sql = type(first).sql

    def plant_risk(run, query, **values):
        """Give the challenger a perfect ranking, or a reversed one."""
        query = query.replace("risk AS challenger", f"0.5 + {sign} * label / 4 AS challenger")
        return sql(run, query, **values)

    monkeypatch.setattr(type(first), "sql", plant_risk)
    options = RefreshOptions(retrain="always")
    result = refresh_workspace(small_bank, workspace, options)
    assert result.retraining.outcome == outcome
    run_ids = list_run_ids(workspace)
    assert len(run_ids) == (3 if sign > 0 else 2) and run_ids[0] == result.run.id
    incumbent = churnviz.open_run(workspace, run_ids[-2])
    rows = incumbent.sql("FROM history WHERE label IS NOT NULL")
    rows = rows[rows["cutoff"] >= sorted(set(rows["cutoff"]))[-2]]
    assert not rows["in_sample"].any()
    assert result.retraining.served == pytest.approx(
        {
            "pr_auc": average_precision_score(rows["label"], rows["risk"]),
            "roc_auc": roc_auc_score(rows["label"], rows["risk"]),
        }
    )
    assert retraining.ModelBundle.open(result.run.directory).trained_until <= rows["cutoff"].min()
    result.run.verify()

    approve_run(workspace, incumbent.id)
    monkeypatch.setattr(retraining, "retrain_model", None)
    assert refresh_workspace(small_bank, workspace, options).run.id == incumbent.id
    assert sorted(list_run_ids(workspace)) == sorted(run_ids)
