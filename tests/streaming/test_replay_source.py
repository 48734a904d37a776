"""Varied data sets, streamed into an untrained TGN and compared with a full load."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file
from scipy.special import expit, logit

import churnviz
from churnviz.data.dataset import Dataset
from churnviz.data.demo import simulate
from churnviz.data.labels import get_at_risk_nodes
from churnviz.data.splits import get_first_step_start
from churnviz.data.timestamps import DAY, to_datetime
from churnviz.features.snapshot import build_timeline_features
from churnviz.features.spec import choose_feature_spec
from churnviz.features.temporal_graph import TemporalGraph
from churnviz.features.timeline import Timeline
from churnviz.learn.bundle import ModelBundle, get_model_stem
from churnviz.learn.evaluation.calibration import CalibratedEnsemble, find_logit_shift
from churnviz.learn.forecast.base_rate import BaseRateModel
from churnviz.learn.models.tgn import Tgn
from churnviz.streaming import directory_source
from churnviz.streaming.checkpoint import StreamCheckpoint
from churnviz.streaming.directory_source import DirectorySource
from churnviz.streaming.ensemble import TgnEnsemble, TgnMemory
from churnviz.streaming.incremental import IncrementalScorer
from churnviz.streaming.replay_source import ReplaySource
from churnviz.streaming.service import run_stream
from churnviz.workspace.manifest import Manifest
from churnviz.workspace.run import write_table

END = 20_454 * DAY
RNG = np.random.default_rng(0)
TIMES = END + np.sort(RNG.integers(-40 * DAY, 9 * DAY, 1_500))


def generate_ids(prefix=""):
    """Generate ids that increase over time, so that the lower ones become inactive."""
    return [f"{prefix}{n}" for n in np.arange(len(TIMES)) // 12 + RNG.integers(0, 40, len(TIMES))]


def create_call_tables():
    is_off_network = RNG.random(len(TIMES)) < 0.02
    links = {
        "source": generate_ids(),
        "target": generate_ids(),
        "time": TIMES,
        "target_off_network": is_off_network,
    }
    return {"links": pd.DataFrame(links).assign(kind=np.where(TIMES > END + DAY, "text", "call"))}


def create_date_only_tables():
    return {
        "transactions": pd.DataFrame({"client_id": generate_ids("é"), "time": TIMES // DAY * DAY})
    }


def create_shop_tables():
    table = create_date_only_tables()["transactions"].assign(
        product_id=generate_ids("p"), amount=TIMES % 90_001 - 900.0
    )
    return {"transactions": pd.concat([table, table.tail(400)])}


def create_account_tables():
    """A client whose last account closed before the run opens another after it."""
    table = pd.DataFrame({"client_id": generate_ids(), "time": TIMES})
    columns = {"account_id": ["a", "b", "c"], "client_id": ["30", "30", "31"]}
    dates = {"opened_at": [-50, 3, -50], "closed_at": [-35, None, 2]}
    dates = {n: pd.to_datetime(END + pd.Series(d) * DAY, unit="s") for n, d in dates.items()}
    return {"transactions": table, "accounts": pd.DataFrame(columns | dates)}


def create_contract_tables():
    """Two date columns of clients. After the run's date, 40 clients renew or lose their date."""
    events = pd.DataFrame({"client_id": generate_ids(), "time": TIMES})
    clients = events[["client_id"]].drop_duplicates(ignore_index=True)
    offsets = pd.to_timedelta(clients.index * 7 % 90, "D")
    clients = clients.assign(
        contract_end=(to_datetime(END - 20 * DAY) + offsets).where(clients.index % 5 > 0),
        moved_on=to_datetime(END - 80 * DAY) + offsets,
        valid_from=to_datetime(END - 90 * DAY),
    )
    renewals = clients[80:120].assign(valid_from=to_datetime(END + 2 * DAY))
    renewals["contract_end"] = renewals["contract_end"].shift() + pd.Timedelta(days=30)
    return {"transactions": events, "clients": pd.concat([clients, renewals])}


def create_telco_tables():
    return simulate("telco", 150, churn_rate=0.1).future(9).tables


def score_full_dataset(ensemble, data):
    bundle = ensemble.bundle
    graph = TemporalGraph.from_dataset(
        data, Timeline.from_dataset(data, bundle.vocabulary), bundle.origin
    )
    memory, nodes = (
        ensemble.advance_memory(graph, TgnMemory.create_empty(1, len(data.nodes))),
        get_at_risk_nodes(data),
    )
    logits = ensemble.predict_logits(data, graph, memory, nodes)
    forecast = BaseRateModel.from_dataset(data, pd.DataFrame()).forecast_period(data.end)
    risks = expit(logits + (find_logit_shift(logits, forecast.rate) if forecast else 0))
    return pd.DataFrame({"node": nodes, "risk_tgn": risks}), memory


def create_untrained_run(data, workspace):
    directory, feature_spec = workspace / "runs" / "run", choose_feature_spec(data)
    data.save(directory / "data")
    blocks = build_timeline_features(
        data, Timeline.from_dataset(data, feature_spec), get_at_risk_nodes(data), feature_spec
    )
    torch.manual_seed(0)
    stem, network = get_model_stem(directory, "tgn", 0), Tgn(sum(len(b.features) for b in blocks))
    stem.parent.mkdir()
    save_file(network.state_dict(), stem.with_suffix(".safetensors"))
    dates = {"origin": get_first_step_start(data), "trained_until": data.end}
    ensembles = {"tgn": CalibratedEnsemble(weights={"tgn": 5.0})}
    ModelBundle(vocabulary=feature_spec, seeds=[0], features="", mixes=ensembles, **dates).save(
        directory
    )
    fields = {"as_of": data.end, "rule": data.rule, "about": data.metadata, "seed": 0}
    Manifest(id="run", created="", made_by="build", trained_in="run", **fields).save(directory)
    scores, memory = score_full_dataset(TgnEnsemble(directory), data)
    network.memory_table, network.first_step = torch.from_numpy(memory.rows[0]), memory.first_step
    network.save_memory(stem)
    write_table(directory, "scores", scores)
    return churnviz.open_run(workspace)


@pytest.mark.parametrize(
    ("create_tables", "months"),
    [
        (create_call_tables, None),
        (create_date_only_tables, None),
        (create_shop_tables, None),
        (create_account_tables, None),
        (create_contract_tables, None),
        (create_telco_tables, None),
        (create_call_tables, 1),
    ],
)
def test_a_replay_rebuilds_the_data_and_the_risks(create_tables, months, tmp_path):
    tables, start = (
        create_tables(),
        END - DAY * bool(months),
    )  # Months are counted from 31 December.
    run_data, new_data = (
        churnviz.load(tables, to_datetime(start + days * DAY), churn={"months": months})
        for days in (0, 8)
    )
    run, alerts = create_untrained_run(run_data, tmp_path), []
    feature_spec = choose_feature_spec(run_data)
    replay = ReplaySource(run_data, new_data, feature_spec.client_columns, None)
    live = run_stream(run, replay, on_alerts=lambda live, batch: alerts.extend(batch))

    rebuilt = Dataset.open(live.directory / live.read_status().checkpoint / "data")
    for name in ("nodes", "closures", "transactions", "links", "products", "attributes"):
        actual = getattr(rebuilt, name)
        pd.testing.assert_frame_equal(actual, getattr(new_data, name)[list(actual)], obj=name)
    scores, _ = score_full_dataset(TgnEnsemble(run.directory), new_data)
    expected = dict(zip(new_data.nodes["id"][scores["node"]], scores["risk_tgn"], strict=True))
    streamed = live.read_risks().set_index("client_id")["risk_tgn"]
    assert streamed.to_dict() == pytest.approx(expected, abs=1e-4)
    assert alerts and streamed.std() > 0.003


def test_client_dates_keep_the_risks_and_arrive_in_files_and_messages(tmp_path, monkeypatch):
    monkeypatch.setattr(directory_source, "DEBOUNCE_SECONDS", 0)
    data = churnviz.load(create_contract_tables(), to_datetime(END))
    assert choose_feature_spec(data).dates == {"contract_end": True, "moved_on": False}
    run, inbox = create_untrained_run(data, tmp_path), tmp_path / "inbox"
    inbox.mkdir()
    live = run_stream(run, DirectorySource(inbox), once=True)
    checkpoint = StreamCheckpoint(live.directory / live.read_status().checkpoint)
    scores = run.sql("SELECT id, risk_tgn FROM scores JOIN nodes USING (node)")
    scorer = IncrementalScorer(checkpoint, TgnEnsemble(run.directory))
    risks = scorer.score_clients(list(scores["id"]), END)
    # Unlike a built run, this one has its base-rate shift in the scores but not in the intercept.
    shifts = logit(risks) - logit(scores["risk_tgn"])
    assert np.ptp(shifts) < 1e-5 and np.std(risks) > 0.003

    ids = list(scores["id"][:5])
    (inbox / "clients.csv").write_text(
        "client_id,valid_from,contract_end\n"
        f"{ids[0]},2026-01-02,25/03/2026\n{ids[1]},2026-01-02,never\n"
    )
    messages = [
        {"type": "client", "client_id": client_id, "time": "2026-01-02"}
        | {"attributes": {"contract_end": value}}
        for client_id, value in zip(ids[2:], ["2026-04-05", "9999-12-31", "soon"], strict=True)
    ]
    (inbox / "updates.jsonl").write_text("\n".join(map(json.dumps, messages)))
    status = run_stream(run, DirectorySource(inbox), once=True).read_status()
    updated = Dataset.open(live.directory / status.checkpoint / "data")
    rows = updated.attributes.query("valid_from > @END")
    dates = rows["contract_end"].dt.strftime("%F").fillna("")
    assert dict(zip(updated.nodes["id"][rows["node"]], dates, strict=True)) == dict(
        zip(ids, ["2026-03-25", "", "2026-04-05", ""], strict=False)
    )
    assert status.malformed == 1
