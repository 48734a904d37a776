"""A copy of the small bank with campaigns and a stream, for the tests of access by branch."""

import json
import re
import shutil
from contextlib import closing

import pandas as pd
from pyarrow import feather

import churnviz
from churnviz.retention.campaigns.imports import import_outcomes
from churnviz.retention.campaigns.records import find_campaign
from churnviz.streaming.journal import StreamJournal
from churnviz.workspace.live_scores import NODES_FILE, LiveScores, RefreshSummary, StreamStatus
from churnviz.workspace.scopes.creation import open_scoped_workspace
from tests.demo_campaign import CAMPAIGN_NAME, add_demo_campaign


def read_branches(small_bank):
    """Return each client's branch by id, from the input file."""
    return pd.read_parquet(small_bank / "clients.parquet").set_index("client_id")["branch"]


def find_client_ids(text):
    return set(re.findall(r"(?<![A-Za-z0-9+/])C\d{3}(?![A-Za-z0-9+/=])", text))


def open_scoped_run(workspace, *branches, run_id=None):
    return churnviz.open_run(open_scoped_workspace(workspace, branches), run_id)


def create_workspace_copy(small_bank, directory):
    """Return a workspace whose campaign spans all branches, and has an outcome for everyone."""
    workspace = shutil.copytree(small_bank.parent / "workspace", directory / "workspace")
    add_demo_campaign(workspace, small_bank)
    members = pd.read_csv(small_bank / "past_campaign.csv").query("action != 'control'")
    outcomes = members[["client_id"]].assign(reached=1.0, agent="Ana", note=members["client_id"])
    import_outcomes(workspace, find_campaign(workspace, CAMPAIGN_NAME), outcomes, "calls.csv")
    return workspace


def add_stream(run):
    """Store a stopped stream in which every risk rose, and every client's neighbour by id left."""
    directory, as_of = LiveScores(run, "feed").directory, run.manifest.as_of
    nodes = run.sql(
        "SELECT client_id AS id, (1 + risk) / 2 AS risk, risk AS start_risk FROM scores"
    )
    (directory / "checkpoint").mkdir(parents=True)
    feather.write_feather(nodes, directory / "checkpoint" / NODES_FILE)
    status = StreamStatus(clock=as_of, newest=as_of, refreshed=as_of, checkpoint="checkpoint")
    alerts = nodes.rename(columns={"id": "client_id", "start_risk": "previous_risk"}).assign(
        time=as_of, cause="contact", about=nodes["id"].shift(1).bfill(), amount=0, contacts=1
    )
    risers = list(nodes.head(20).itertuples(index=False, name=None))
    with closing(StreamJournal(directory)) as journal, journal.open_transaction(status):
        journal.record_refresh(0, as_of, RefreshSummary(len(nodes), 1.0, risers), True)
        journal.add_alerts(alerts.assign(latency=0.1).to_dict("records"))


def add_later_run(run, edit_attributes):
    """Store a newer copy of `run` whose `client_attributes` are `edit_attributes(table)`."""
    directory = shutil.copytree(run.directory, run.workspace / "drafts" / "later")
    path = directory / "client_attributes.parquet"
    ids = run.sql("SELECT id FROM nodes ORDER BY node")["id"]
    table = pd.read_parquet(path)
    edit_attributes(table.set_axis(ids[table["node"]])).to_parquet(path, index=False)
    manifest = json.loads((directory / "manifest.json").read_text())
    manifest |= {"id": "later", "created": "2999-01-01T00:00:00+00:00"}
    (directory / "manifest.json").write_text(json.dumps(manifest))
    directory.rename(run.workspace / "runs" / "later")
