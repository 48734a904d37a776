import numpy as np
import pandas as pd
import pytest

import churnviz
from churnviz.workspace.feed_history import check_workspace_feed
from churnviz.workspace.manifest import Manifest
from churnviz.workspace.runs import open_run, stage_run


@pytest.fixture
def workspace(tmp_path):
    return tmp_path / "workspace"


@pytest.fixture
def make_events():
    """Returns a function that simulates the purchases of 2025, for clients numbered from 1."""

    def simulate_events(seed=0, client_count=100, events_per_client=40):
        rng, size = np.random.default_rng(seed), client_count * events_per_client
        seconds = pd.to_timedelta(rng.integers(0, 365 * 86_400, size), unit="s")
        return pd.DataFrame(
            {
                "client_id": (np.arange(size) % client_count + 1).astype(str),
                "time": pd.Timestamp("2025-01-01") + seconds,
                "amount": rng.gamma(2, 20, size).round(2),
            }
        )

    return simulate_events


@pytest.fixture
def store_run(workspace):
    """Returns a function that stores `churnviz.load(source, ...)` as a run without models."""

    def store_source(source, as_of=None, **settings):
        source = {"transactions": source} if isinstance(source, pd.DataFrame) else source
        data = churnviz.load(source, as_of, settings=settings or None)
        feed = check_workspace_feed(workspace, data)
        with stage_run(workspace) as directory:
            data.save(directory / "data")
            Manifest(
                id=directory.name,
                created="2026-01-01T00:00:00+00:00",
                made_by="build",
                trained_in=directory.name,
                as_of=data.end,
                rule=data.rule,
                about=data.metadata,
                seed=0,
                feed=feed,
            ).save(directory)
        return open_run(workspace, directory.name)

    return store_source
