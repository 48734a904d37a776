"""End-to-end tests of an event table that is declared only in the settings."""

import re
import shutil
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from streamlit.testing.v1 import AppTest

import churnviz
from churnviz.data.dataset import Dataset, get_activity
from churnviz.data.ingest.report import IngestReport
from churnviz.data.labels import get_at_risk_nodes
from churnviz.data.load import load_with_report
from churnviz.data.profile import build_profile
from churnviz.data.splits import split_cutoffs
from churnviz.data.timestamps import DAY, to_datetime
from churnviz.errors import InputError
from churnviz.features.snapshot import build_timeline_features
from churnviz.features.spec import choose_feature_spec
from churnviz.features.temporal_graph import EVENT_WIDTH, TemporalGraph
from churnviz.features.timeline import DECLARED_OTHER, Timeline
from churnviz.federation.negotiation import create_feature_offer, negotiate_terms
from churnviz.federation.partitions import write_partition
from churnviz.learn.bundle import ModelBundle
from churnviz.learn.explanations.facts import ScoredClients
from churnviz.learn.explanations.reasons import REASON_SEPARATOR, format_reasons, list_facts
from churnviz.learn.models.base import BASE_VALUE_COLUMN
from churnviz.streaming.directory_source import DirectorySource
from churnviz.streaming.service import run_stream
from churnviz.workspace.datasets import upload_dataset
from churnviz.workspace.manifest import Manifest
from churnviz.workspace.queries import client as client_views
from churnviz.workspace.run import Run
from tests.matrices import START, build_test_matrix, compute_holdout_auc

TICKETS = {"measures": ["Wait minutes"], "categories": ["topic"]}
SETTINGS = {"churn": {"days": 30}, "events": {"tickets": TICKETS}}
CLIENT_COUNT, DAY_COUNT = 500, 240


def to_time(days):
    return START + pd.to_timedelta(np.round(np.asarray(days) * 24), unit="h")


@pytest.fixture(scope="module")
def frames():
    """A complaint with a long wait precedes each closure by 31 days. Purchases are pure noise."""
    rng = np.random.default_rng(0)
    ids = np.array([f"c{number}" for number in range(CLIENT_COUNT)])
    closure_day = rng.uniform(35, 2 * DAY_COUNT, CLIENT_COUNT)

    def draw_events(count):
        client, day = rng.integers(CLIENT_COUNT, size=count), rng.uniform(0, DAY_COUNT, count)
        rows = pd.DataFrame({"client_id": ids[client], "time": to_time(np.floor(day * 24) / 24)})
        return rows[day < closure_day[client]]

    routine = draw_events(3_000)
    routine["Wait minutes"] = rng.choice([1, 2.5, 4, 9, np.nan], len(routine))
    routine["topic"] = rng.choice(["billing", "address", None], len(routine))
    complaints = pd.DataFrame({"client_id": ids, "time": to_time(closure_day - 31)})
    complaints = complaints.assign(**{"Wait minutes": 45.0, "topic": "complaint"})
    return {
        "clients": pd.DataFrame({"client_id": ids, "closed_at": to_time(closure_day)}),
        "transactions": draw_events(6_000),
        "tickets": pd.concat([routine, complaints], ignore_index=True),
    }


@pytest.fixture(scope="module")
def data(frames):
    return churnviz.load(frames, settings=SETTINGS)


def compute_features(data, feature_spec=None, cutoff=None):
    feature_spec, view = feature_spec or choose_feature_spec(data), data.before(cutoff or data.end)
    timeline = Timeline.from_dataset(data, feature_spec).truncate_at(view.end)
    return build_timeline_features(view, timeline, np.arange(len(view.nodes)), feature_spec)[0]


def compute_messages(data, feature_spec, cutoff):
    """Return the kind, the node and the TGN's vector of each event before `cutoff`."""
    graph = TemporalGraph.from_dataset(data, Timeline.from_dataset(data, feature_spec), data.start)
    rows, nodes = graph.timeline.find_rows(np.arange(len(data.nodes)), data.start, cutoff)
    steps = graph.find_step(graph.timeline.time[rows])
    messages = graph.build_event_vectors(rows, nodes, np.full(len(rows), cutoff), steps)
    return graph.timeline.kind[rows], nodes, messages


def load_small_log(tickets, **declaration):
    """Load `tickets` beside one purchase a day by client a, on days 0 to 99."""
    frames = {
        "transactions": pd.DataFrame({"client_id": "a", "time": to_time(range(100))}),
        "tickets": pd.DataFrame(tickets),
    }
    settings = {"churn": {"days": 30}, "events": {"tickets": declaration}}
    return churnviz.load(frames, settings=settings)


def save_run(data, directory):
    data.save(directory / "data")
    provenance = {"created": "", "made_by": "build", "trained_in": "toy", "seed": 0}
    Manifest(id="toy", as_of=data.end, rule=data.rule, about=data.metadata, **provenance).save(
        directory
    )
    return Run(directory)


def test_features_equal_pandas(frames, data):
    features, end = (
        compute_features(data).to_frame().set_axis(data.nodes["id"]),
        to_datetime(data.end),
    )
    end = pd.Timestamp(end).tz_localize(None)
    tickets = frames["tickets"].sort_values(["time", "Wait minutes"]).query("time < @end")
    for client_id in data.nodes["id"][:60]:
        rows = tickets[tickets["client_id"] == client_id]
        age, waits = (end - rows["time"]) / pd.Timedelta(days=1), rows["Wait minutes"].dropna()
        window, previous = age <= 30, (age > 30) & (age <= 60)
        expected = {
            "count:tickets:days_since": age.min(),
            "count:tickets:window": window.sum(),
            "count:tickets:all": len(rows),
            "count:tickets:trend_window": (window.sum() + 1) / ((age <= 120).sum() / 4 + 1),
            "count:tickets:trend_step": (window.sum() + 1) / (previous.sum() + 1),
            "measure:tickets.wait_minutes:last": waits.tail(1).mean(),
            "measure:tickets.wait_minutes:mean": waits.mean(),
            "measure:tickets.wait_minutes:mean_window": rows["Wait minutes"][window].mean(),
            "measure:tickets.wait_minutes:change": waits.diff().tail(1).mean(),
            "category:tickets.topic:window=complaint": (rows["topic"][window] == "complaint").sum(),
            "category:tickets.topic:all=billing": (rows["topic"] == "billing").sum(),
        }
        actual = features.loc[client_id, list(expected)].to_dict()
        assert actual == pytest.approx(expected, rel=1e-5, nan_ok=True)


def test_a_model_learns_the_injected_signal(frames, data, tmp_path):
    without_tickets = churnviz.load({n: frames[n] for n in ("clients", "transactions")})
    assert compute_holdout_auc("own_history", *build_test_matrix(tmp_path / "with", data)) > 0.9
    assert (
        compute_holdout_auc(
            "own_history", *build_test_matrix(tmp_path / "without", without_tickets)
        )
        < 0.65
    )


def test_messages_distinguish_values_at_an_unchanged_width():
    tickets = {
        "client_id": "a",
        "time": to_time([10, 20, 30, 40]),
        "wait": [5, 5, 60, 5],
        "topic": ["billing", "outage", "billing", "billing"],
    }
    data = load_small_log(tickets, measures="wait", categories="topic")
    kinds, _, messages = compute_messages(data, choose_feature_spec(data), data.end)
    assert messages.shape == (104, EVENT_WIDTH)
    assert EVENT_WIDTH == 44  # The input width of the TGN weights in stored runs.
    without_times = messages[kinds == DECLARED_OTHER, :32]
    np.testing.assert_array_equal(without_times[0], without_times[3])
    assert len(np.unique([*without_times, messages[0, :32]], axis=0)) == 4


def test_rows_from_the_cutoff_on_change_no_feature_or_message(frames, data):
    cutoff, feature_spec = data.end - 50 * DAY, choose_feature_spec(data)
    date = pd.Timestamp(cutoff, unit="s")
    past = frames["tickets"][frames["tickets"]["time"] < date]
    future = past.assign(**{"time": date, "Wait minutes": 999.0, "topic": "complaint"})
    altered = churnviz.load(frames | {"tickets": pd.concat([future, past])}, settings=SETTINGS)
    exported = churnviz.load(frames, date.date(), settings=SETTINGS)
    expected = compute_features(data, feature_spec, cutoff).to_frame()
    for other in (altered, exported):
        pd.testing.assert_frame_equal(
            compute_features(other, feature_spec, cutoff).to_frame(), expected
        )
        np.testing.assert_array_equal(
            compute_messages(other, feature_spec, cutoff)[2],
            compute_messages(data, feature_spec, cutoff)[2],
        )


@pytest.mark.parametrize(
    ("days", "waits", "expected"),
    [
        (
            [5, 60, 90, 98],
            [2, 4, 30, None],
            [
                "2 tickets in the last 30 days, and 2 in the 90 days before",
                "Wait was 30 in the latest ticket, up from 4",
            ],
        ),
        (
            [5, 6, 7, 8],
            [None, 0.5, None, None],
            [
                "No tickets in the last 30 days; the latest was 3 months ago",
                "Wait was 0.5 in the latest ticket; the typical client's, 0.5",
            ],
        ),
    ],
)
def test_reasons_state_the_feature_values(days, waits, expected):
    topics = ["billing", "outage", "outage", "outage"]
    tickets = {"client_id": "a", "time": to_time(days), "wait": waits, "topic": topics}
    data = load_small_log(tickets, measures="wait", categories="topic")
    block = compute_features(data)
    names = dict.fromkeys(feature.topic for feature in block.features if "tickets" in feature.key)
    contributions = pd.DataFrame([[0, 3, 2, 1]], columns=[BASE_VALUE_COLUMN, *names])
    rows = pd.DataFrame({"node": [0], "community": -1})
    clients = ScoredClients(data, rows, block.features, block.to_frame().to_numpy())
    [text] = format_reasons(contributions, list_facts(clients), "")
    assert sorted(text.split(REASON_SEPARATOR)) == sorted(expected)


@pytest.mark.parametrize("mapped", [False, True])
def test_a_stored_dataset_keeps_the_table_and_its_schema(data, tmp_path, mapped):
    data.save(tmp_path / "data", mapped=mapped)
    reopened = Dataset.open(tmp_path / "data", mapped=mapped)
    assert list(reopened.events) == list(data.events)
    pd.testing.assert_frame_equal(reopened.tables["events_tickets"], data.tables["events_tickets"])


def test_the_client_page_lists_all_tables_in_one_timeline(tmp_path):
    tickets = {"client_id": "a", "time": to_time(np.arange(250) / 4), "order": np.arange(250)}
    run = save_run(load_small_log(tickets, measures="order"), tmp_path)

    def render_page(run):
        from churnviz.ui.client.records import render_activity

        render_activity(run, 0)

    page = AppTest.from_function(render_page, args=(run,), default_timeout=60).run()
    assert not page.exception
    assert page.markdown[0].value.endswith("Transactions: 100 · Tickets: 250")
    timeline = page.dataframe[0].value
    assert timeline["time"].is_monotonic_decreasing and len(timeline) == 350
    details = timeline["details"][timeline["table"] == "Tickets"]
    assert details.tolist() == [f"Order: {order}" for order in range(249, -1, -1)]
    counts = client_views.query_activity(run, 0).groupby("kind")["events"].sum()
    assert counts.to_dict() == {"Tickets": 250, "Transactions": 100}


@pytest.mark.parametrize(
    ("is_activity", "at_risk_ids", "event_count", "day_count"),
    [(None, ["a"], 100, 100), (True, ["a", "b"], 104, 103)],
)
def test_only_an_activity_table_makes_clients_active_and_extends_the_data(
    tmp_path, is_activity, at_risk_ids, event_count, day_count
):
    tickets = {"client_id": ["a", "a", "b", "b"], "time": to_time([-1, 50, 95, 101])}
    data = load_small_log(tickets, is_activity=is_activity)
    assert data.nodes["id"][get_at_risk_nodes(data)].tolist() == at_risk_ids
    assert (data.end - data.start) // DAY == day_count
    assert compute_features(data)["events_all"].sum() == event_count
    in_sql = save_run(data, tmp_path).sql("FROM activity").itertuples(index=False, name=None)
    assert sorted(in_sql) == sorted(zip(*get_activity(data, data.start, data.end), strict=True))


def test_a_declared_table_alone_is_activity(frames):
    data = churnviz.load({"tickets": frames["tickets"]}, settings=SETTINGS)
    features = compute_features(data)
    assert len(data.nodes) == CLIENT_COUNT
    np.testing.assert_allclose(features["days_silent"], features["count:tickets:days_since"])


def test_rows_of_a_client_who_appears_later_are_not_in_an_earlier_view():
    frames = {
        "transactions": pd.DataFrame({"client_id": ["a"] * 9 + ["b"], "time": to_time(range(10))}),
        "tickets": pd.DataFrame({"client_id": ["b", "a"], "time": to_time([1, 2])}),
    }
    data = churnviz.load(frames, settings={"events": {"tickets": {}}})
    assert data.tables["events_tickets"]["node"].tolist() == [1, 0]
    assert data.before(data.start + 5 * DAY).tables["events_tickets"]["node"].tolist() == [0]


def test_files_are_read_by_account_with_overlaps_counted_once(tmp_path):
    files = {
        "churnviz.toml": '[events.tickets]\nfile = "support-*"\ncolumns = { time = "Opened" }\n'
        'measures = "risk"\ncategories = ["direction", "Gender"]',
        "accounts.csv": "account_id,client_id\nx,a\ny,b\n",
        "transactions.csv": "client_id,time\na,2024-01-01\nb,2024-01-09\n",
        "support-1.csv": "account_id,Opened,risk,direction,Gender\ny,2024-01-03,,in,f\n",
        "support-2.csv": "account_id,Opened,risk,direction,Gender\ny,2024-01-03,,in,f\n"
        "x,2024-01-04,7,out,m\nz,2024-01-05,1,out,m\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    data, report = load_with_report(tmp_path)
    rows = data.tables["events_tickets"].fillna({"risk": -1})
    assert rows[["node", "risk", "direction"]].to_numpy().tolist() == [[1, -1, "in"], [0, 7, "out"]]
    assert build_profile(data, report).event_counts == {"transactions": 2, "links": 0, "tickets": 2}
    assert choose_feature_spec(data).left_out == {"tickets.gender": "it is a sensitive trait"}

    with ExitStack() as stack:
        uploads = [(name, stack.enter_context((tmp_path / name).open("rb"))) for name in files]
        uploaded = upload_dataset(tmp_path / "workspace", "toy", uploads)
    uploaded.save_entries(uploaded.list_entries())
    assert list(churnviz.load(uploaded.directory).events) == list(data.events)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"events": {"links": {}}}, "[events.links] needs another name"),
        ({"events": {"a'b": {}}}, "[events.a'b] needs another name"),
        ({"events": {"tickets": {"measures": "Time"}}}, "cannot have 'Time' as a measure"),
        ({"events": {"tickets": {"measures": "x", "categories": "X"}}}, "listed twice"),
        ({"events": {"tickets": [{}, {"is_activity": True}]}}, "needs the same measures"),
        ({"events": {"tickets": {"measures": "score"}}}, "[events.tickets] columns = { score ="),
        ({"events": {"tickets": {"measures": "topic"}}}, "topic"),
        ({"events": {"tickets": {"kind": "call"}}}, "belongs in [links], not in [events.tickets]"),
        ({"links": {"is_activity": False}}, "'is_activity' belongs in [events.NAME]"),
    ],
)
def test_an_invalid_declaration_is_rejected(frames, settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        churnviz.load(frames, settings=settings)


def test_scoring_fails_without_a_table_that_the_models_were_trained_with(
    data, small_run, small_bank, tmp_path
):
    run = churnviz.open_run(shutil.copytree(small_run.workspace, tmp_path / "workspace"))
    bundle = ModelBundle.open(run.directory)
    bundle.vocabulary.events = choose_feature_spec(data).events
    bundle.save(run.directory)
    run.manifest.save(run.directory)
    with pytest.raises(InputError, match="was trained with tickets, and this data has none"):
        churnviz.score(small_bank, run.workspace)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"measures": ()}, "the measure 'wait_minutes' in"),
        ({"categories": ()}, "the category 'topic' in"),
        ({"is_activity": True}, "is_activity = false in"),
    ],
)
def test_scoring_fails_if_the_declaration_has_changed(data, change, message):
    events = {replace(s, **change) if s.is_declared else s: rows for s, rows in data.events.items()}
    with pytest.raises(InputError, match=message):
        choose_feature_spec(data).require_event_tables(replace(data, events=events), "toy", "")


def test_branches_keep_their_rows_and_agree_on_the_columns(data, tmp_path):
    partitions = []
    for index, nodes in enumerate(np.array_split(np.arange(CLIENT_COUNT), 2)):
        write_partition(data, "branch", nodes, tmp_path / str(index))
        partitions.append(churnviz.load(tmp_path / str(index), to_datetime(data.end)))
    row_count = sum(len(partition.tables["events_tickets"]) for partition in partitions)
    assert row_count == len(data.tables["events_tickets"])
    offers = [
        create_feature_offer(p, choose_feature_spec(p), split_cutoffs(p, dense=False))
        for p in partitions
    ]
    [spec] = negotiate_terms(offers, seed=0, rounds=1).vocabulary.events
    assert spec.measures == ["wait_minutes"]
    assert sorted(spec.levels["topic"]) == ["address", "billing", "complaint"]
    offers[1].events = {}
    assert negotiate_terms(offers, seed=0, rounds=1).vocabulary.events == []


def test_a_stream_rejects_a_run_with_a_declared_table(data, tmp_path):
    with pytest.raises(InputError, match="was made with tickets, and a stream carries no events"):
        run_stream(save_run(data, tmp_path), DirectorySource(tmp_path), once=True)


def test_blank_columns_are_stored_and_profiled(tmp_path):
    tickets = {"client_id": "a", "time": to_time([3, 3]), "wait": None, "topic": None}
    run = save_run(load_small_log(tickets, measures="wait", categories="topic"), tmp_path)
    data = run.dataset()
    assert np.isnan(compute_features(data)["measure:tickets.wait:last"]).all()
    assert list(choose_feature_spec(data).left_out) == ["tickets.topic"]
    assert build_profile(data, IngestReport()).duplicates["tickets"] == 1
