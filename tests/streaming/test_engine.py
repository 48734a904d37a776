import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from churnviz.data.timestamps import DAY, to_seconds
from churnviz.errors import InputError
from churnviz.streaming import engine as engine_module
from churnviz.streaming import replay_source as replay_module
from churnviz.streaming.engine import StreamEngine
from churnviz.streaming.events import EventBatch
from churnviz.streaming.journal import StreamJournal
from churnviz.streaming.service import run_stream
from churnviz.workspace.live_scores import LiveScores
from tests.ui.rendering import assert_displays, render_page

START = to_seconds("2026-01-01")


@contextmanager
def start_engine(run):
    live = LiveScores(run, "feed")
    live.directory.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(1) as executor:
        engine = StreamEngine(run, live.directory, executor, 50_000)
        with closing(engine.journal):
            yield engine, live


def create_batch(*messages, is_caught_up=True):
    batch = EventBatch(is_caught_up=is_caught_up)
    for message in messages:
        content = message if isinstance(message, bytes) else json.dumps(message).encode()
        batch.add_message(content, "test", 0.0)
    return batch


def create_transaction(client, time, amount=10.0, **fields):
    return {"type": "transaction", "client_id": client, "time": time, "amount": amount, **fields}


def get_risks(live):
    return live.read_risks().set_index("client_id")["risk_tgn"]


def iter_batches(replay):
    while replay.cursor < replay.until:
        yield replay.poll_batch(0)


def replay_until(engine, replay, timestamp):
    replay.until = timestamp
    for batch in iter_batches(replay):
        batch.is_caught_up = False
        engine.process_batch(batch)


@pytest.mark.parametrize("rule", ["closure", "inactivity"])
def test_final_replay_risks_match_score(scenarios, rule, tmp_path):
    scenario = scenarios[rule]
    run = scenario.copy_run(tmp_path)
    modified_times = {file: file.stat().st_mtime_ns for file in run.directory.rglob("*")}
    live = run_stream(run, scenario.create_replay(run))
    scenario.assert_matches(live)
    run_risks = run.scores().set_index("client_id")["risk_tgn"]
    assert (scenario.expected - run_risks).abs().max() > 0.05
    assert set(scenario.expected.index) - set(run_risks.index), "there should be newcomers"
    assert {file: file.stat().st_mtime_ns for file in run.directory.rglob("*")} == modified_times

    page = render_page(run, "live")
    event_count = sum(len(batch.events) for batch in iter_batches(scenario.create_replay(run)))
    assert_displays(page.headline, event_count, scenario.expected.sum(), run_risks.sum())
    increase = (scenario.expected - run_risks).nlargest(3)
    assert page.get_table_texts("risers")["Client"][:3] == increase.index.tolist()


@pytest.mark.parametrize("rule", ["closure", "inactivity"])
def test_incremental_risks_match_a_full_refresh(scenarios, rule, tmp_path):
    scenario = scenarios[rule]
    run = scenario.copy_run(tmp_path)
    replay, timestamp = scenario.create_replay(run), START + 19 * DAY
    with start_engine(run) as (engine, live):
        replay_until(engine, replay, START + 11 * DAY)
        engine.run_refresh(START + 11 * DAY)
        # Only a refresh imputes missing amounts, so supply them here.
        replay._data.transactions["filled"] = False
        replay_until(engine, replay, timestamp)
        engine.scorer.detect_inactivity_exits(timestamp)
        assert len(engine.scorer.exit_times) >= 2
        ids = sorted(
            {*engine.scorer.checkpoint.nodes["id"].to_pylist(), *engine.scorer.events_by_id}
        )
        chunks = [
            engine.scorer.score_clients(list(chunk), timestamp) for chunk in np.array_split(ids, 12)
        ]
        # Only a refresh forecasts the base rate again.
        shift = -engine.scorer.checkpoint.metadata.logit_shift
        engine.run_refresh(timestamp)
        shift += engine.scorer.checkpoint.metadata.logit_shift
    incremental = pd.Series(expit(logit(np.concatenate(chunks)) + shift), ids).dropna()
    assert incremental.to_dict() == pytest.approx(get_risks(live).to_dict(), abs=1e-4)


def test_shuffled_and_repeated_events_across_restarts_give_the_same_risks(scenario, run, messages):
    order = np.random.default_rng(0).permutation(len(messages))
    for chunk in np.array_split(order, 3):
        with start_engine(run) as (engine, live):
            sent = [messages[index] for index in chunk]
            engine.process_batch(create_batch(*sent, *sent[:50], is_caught_up=False))
            engine.process_batch(
                create_batch(*(messages[index] for index in order[:20]), is_caught_up=False)
            )
            engine.run_refresh(to_seconds(scenario.until))
    status = live.read_status()
    assert (status.events, status.repeated, status.held) == (len(messages), 3 * 70, 0)
    assert status.late > len(messages) / 2
    scenario.assert_matches(live)


@pytest.mark.slow
@pytest.mark.parametrize(
    "method_name", ["add_batch", "save_position", "add_alerts", "record_refresh"]
)
def test_a_crash_in_any_write_loses_nothing(scenario, run, monkeypatch, method_name):
    monkeypatch.setattr(replay_module, "MAX_BATCH_SIZE", 700)
    write, calls = getattr(StreamJournal, method_name), []

    def fail_second_call(*arguments, **keywords):
        result = write(*arguments, **keywords)
        calls.append(1)
        if len(calls) == 2:
            raise RuntimeError("crash")
        return result

    monkeypatch.setattr(StreamJournal, method_name, fail_second_call)
    with pytest.raises(RuntimeError, match="crash"):
        run_stream(run, scenario.create_replay(run))
    replay = scenario.create_replay(run)
    live = run_stream(run, replay)
    assert live.read_status().events == replay.event_count
    scenario.assert_matches(live)


def test_urgent_events_preempt_the_queue_and_others_are_scored_hourly(run, monkeypatch):
    monkeypatch.setattr(engine_module, "QUEUE_CHUNK_SIZE", 10)
    before = run.scores().set_index("client_id")["risk_tgn"]
    *normal_ids, urgent_id = before.index[:31]
    with start_engine(run) as (engine, live):
        engine.process_batch(
            create_batch(*(create_transaction(name, START + 60) for name in normal_ids))
        )
        engine.process_batch(EventBatch())
        assert get_risks(live).to_dict() == before.to_dict()

        engine.process_batch(create_batch(create_transaction(normal_ids[0], START + 3_600)))
        engine.process_batch(create_batch(create_transaction(urgent_id, START + 3_601, -50_001)))
        assert (get_risks(live) - before).ne(0).sum() == 11
        [alert] = live.read_alerts(9).to_dict("records")
        assert (alert["client_id"], alert["previous_risk"]) == (urgent_id, before[urgent_id])
        assert alert["risk"] == get_risks(live)[urgent_id] != before[urgent_id]

        engine.process_batch(EventBatch())
        engine.process_batch(EventBatch())
        assert set((get_risks(live) - before).loc[lambda change: change != 0].index) == {
            *normal_ids,
            urgent_id,
        }


def test_an_exit_rescores_contacts_immediately_and_alerts_once(run):
    before = run.scores().set_index("client_id")["risk_tgn"]
    churner = run.sql("SELECT client_id FROM scores ORDER BY contacts DESC")["client_id"][0]
    contacts = run.sql(
        """SELECT DISTINCT them.client_id FROM ties JOIN scores AS me USING (node)
           JOIN scores AS them ON them.node = contact WHERE cutoff = $day AND me.client_id = $id""",
        day=START,
        id=churner,
    )["client_id"]
    with start_engine(run) as (engine, live):
        for time in (START + 5, START + 9):
            exit_event = {"type": "exit", "client_id": churner, "time": time}
            engine.process_batch(create_batch(exit_event, is_caught_up=False))
    change = get_risks(live) - before.drop(churner)
    assert not change.isna().any()
    assert set(change[change != 0].index) == set(contacts)
    [alert] = live.read_alerts(9).to_dict("records")
    assert (alert["client_id"], alert["about"]) == (change.idxmax(), churner)
    assert live.read_risers(1)["client_id"][0] == change.idxmax()


def test_a_death_removes_the_client_and_changes_no_contact(run):
    client, *others = run.sql("SELECT client_id FROM scores ORDER BY contacts DESC")["client_id"]
    with start_engine(run) as (engine, live):
        expected = dict(zip(others, engine.scorer.score_clients(others, START + 6), strict=True))
        death = {"type": "exit", "client_id": client, "time": START + 5, "reason": "Deceased"}
        engine.process_batch(create_batch(death, is_caught_up=False))
        assert live.read_alerts(9).empty
        assert np.isnan(engine.scorer.score_clients([client], START + 6)).all()
        engine.run_refresh(START + 6)
    # A refresh forecasts the base rate again, which shifts every logit by the same amount.
    shifts = logit(get_risks(live)) - logit(pd.Series(expected))
    assert shifts.notna().all()
    assert np.ptp(shifts) < 2e-3


def test_silence_raises_the_risk_of_frequent_clients_above_that_of_others(run):
    scores = run.scores().set_index("client_id")
    with start_engine(run) as (engine, live):
        engine.process_batch(create_batch(create_transaction("newcomer", START + 12 * DAY + 5)))
        engine.executor.submit(int).result()
        engine.process_batch(EventBatch())
    assert live.read_status().refreshed == START + 12 * DAY
    ratios = get_risks(live)[scores.index] / scores["risk_tgn"]
    is_frequent = (scores["usual_gap"] < 5) & (scores["days_silent"] < 3)
    assert ratios[is_frequent].median() > 1.1 * ratios[scores["days_silent"] > 14].median()


def test_invalid_events_are_counted_without_stopping_the_stream(run):
    valid = create_transaction("007", "2026-01-01T12:00:00+01:00", event_id="a")
    invalid = {
        b"{not json": "Invalid JSON",
        b"\xff\xfe": "Invalid JSON",
        b"[1]": "object",
        b'{"type": "refund"}': "type: should be",
        json.dumps(create_transaction("", START)).encode(): "client_id",
        json.dumps(create_transaction("a", "soon")).encode(): "time",
        json.dumps(create_transaction("a", 20260101)).encode(): "year",
        json.dumps(create_transaction("a", START, float("nan"))).encode(): "amount",
        json.dumps(create_transaction(1.5, START)).encode(): "client_id",
    }
    client = {"type": "client", "client_id": "a", "time": START, "attributes": {"age": "old"}}
    with start_engine(run) as (engine, live):
        engine.process_batch(create_batch(*invalid, client, valid, valid | {"amount": 99}))
        engine.process_batch(
            create_batch(create_transaction("a", START - 1), create_transaction("b", "2062-01-01"))
        )
        engine.process_batch(
            create_batch({"type": "exit", "client_id": "007", "time": START + 5 * DAY})
        )
        engine.run_refresh(engine.status.clock + 1)
    status = live.read_status()
    assert (status.events, status.repeated, status.before_run, status.held) == (3, 1, 1, 2)
    assert status.clock == START + 11 * 3_600
    for expected, reason in zip(
        [*invalid.values(), "age"], live.read_malformed_events()["reason"][::-1], strict=True
    ):
        assert expected in reason
    assert "007" in get_risks(live) and "b" not in get_risks(live)


def test_a_second_stream_is_rejected_and_a_new_replay_resets_the_state(scenario, run):
    running_states, stop = [], threading.Event()

    def start_second_stream(live, alerts):
        stop.set()
        if not running_states:
            with pytest.raises(InputError, match="already streaming"):
                run_stream(run, scenario.create_replay(run))
            running_states.append(LiveScores(run, "replay").is_running())

    live = run_stream(run, scenario.create_replay(run), stop=stop, on_alerts=start_second_stream)
    assert running_states == [True] and not live.is_running() and not live.read_status().finished
    shorter = replay_module.open_replay(run, scenario.data, "2026-01-02", None, None)
    assert run_stream(run, shorter).read_status().events == shorter.event_count
