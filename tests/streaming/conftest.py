"""Two small banks, one for each churn rule, scored by the demo's models."""

import json
import shutil
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

import churnviz
from churnviz import pipeline
from churnviz.data.demo import simulate
from churnviz.streaming import kafka_cursor, kafka_watcher
from churnviz.streaming.replay_source import open_replay
from churnviz.workers import start_workers

START, UNTIL = "2026-01-01", "2026-01-25"  # Two steps of ten days, and part of a third.


@dataclass
class StreamScenario:
    data: Path
    workspace: Path
    expected: pd.Series
    """The risks that `churnviz.score` returns at UNTIL."""
    until: str = UNTIL

    def copy_run(self, directory):
        return churnviz.open_run(shutil.copytree(self.workspace, directory / "workspace"))

    def create_replay(self, run, speed=None):
        return open_replay(run, self.data, UNTIL, None, speed)

    def assert_matches(self, live):
        streamed = live.read_risks().set_index("client_id")["risk_tgn"]
        pd.testing.assert_series_equal(
            streamed.sort_index(), self.expected.sort_index(), rtol=0, atol=1e-4
        )


@pytest.fixture(scope="session")
def scenarios(demo_run, tmp_path_factory):
    tables = simulate("bank", 400, seed=1, churn_rate=0.06).future(26).tables
    # A product missing from the products table, first bought in the new month.
    transactions = tables["transactions"].astype({"product_id": "str"})
    transactions.loc[
        (transactions["time"] > "2026-01-05") & (transactions.index % 9 == 0), "product_id"
    ] = "A novelty"
    # A shock and new attribute rows in the new month.
    shock = tables["shocks"].tail(1).assign(time=pd.Timestamp("2026-01-12 09:00"))
    clients = tables["clients"].assign(valid_from=pd.NaT)
    older = clients.head(60).assign(valid_from=pd.Timestamp("2026-01-08"), age=lambda t: t.age + 30)
    tables = tables | {
        "transactions": transactions,
        "shocks": pd.concat([tables["shocks"], shock]),
        "clients": pd.concat([clients.astype(older.dtypes), older]),
    }
    with start_workers() as workers, pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "start_workers", lambda *_: nullcontext(workers))
        return {
            rule: _create_scenario(demo_run, tables, rule, tmp_path_factory.mktemp(rule))
            for rule in ("closure", "inactivity")
        }


def _create_scenario(demo_run, tables, rule, directory):
    (directory / "data").mkdir()
    for name, table in tables.items():
        table.to_parquet(directory / "data" / f"{name}.parquet", index=False)
    (directory / "data" / "churnviz.toml").write_text(f'[churn]\nrule = "{rule}"\ndays = 30\n')
    # Both rules produce the same features, so they share the trained models.
    workspace = directory / "workspace"
    parent = workspace / "runs" / demo_run.id
    shutil.copytree(demo_run.directory / "models", parent / "models")
    for name in ("ladder.json", "stability.json"):
        shutil.copy(demo_run.directory / name, parent)
    manifest = demo_run.manifest.model_dump()
    manifest["rule"]["kind"] = rule
    (parent / "manifest.json").write_text(json.dumps(manifest))
    later_run = churnviz.score(directory / "data", workspace, as_of=UNTIL)
    expected = later_run.scores().set_index("client_id")["risk_tgn"]
    churnviz.score(directory / "data", workspace, run_id=demo_run.id, as_of=START)
    for run_directory in (parent, later_run.directory):
        shutil.rmtree(run_directory)
    return StreamScenario(directory / "data", workspace, expected)


@pytest.fixture
def scenario(scenarios):
    return scenarios["closure"]


@pytest.fixture
def run(scenario, tmp_path):
    return scenario.copy_run(tmp_path)


@pytest.fixture
def messages(scenario, run):
    """The events after the run's date, as a producer's JSON messages."""
    replay, events = scenario.create_replay(run), []
    while replay.cursor < replay.until:
        events += replay.poll_batch(0).events
    return [json.dumps({"event_id": n, **event}).encode() for n, event in enumerate(events)]


@pytest.fixture
def kafka():
    pytest.importorskip("confluent_kafka")
    from tests.streaming.mock_kafka import MockKafka

    with closing(MockKafka()) as cluster:
        yield cluster


@pytest.fixture
def short_kafka_timeouts(monkeypatch):
    monkeypatch.setattr(kafka_cursor, "STALL_TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr(kafka_watcher, "POLL_INTERVAL_SECONDS", 0.02)
    monkeypatch.setattr(kafka_watcher, "REQUEST_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(kafka_watcher, "CLOSE_TIMEOUT_SECONDS", 0.1)
