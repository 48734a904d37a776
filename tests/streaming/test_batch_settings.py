"""A stream reads ids as a batch does, or refuses to start."""

from unittest.mock import Mock

import pandas as pd
import pytest

import churnviz
from churnviz.errors import InputError
from churnviz.streaming.directory_source import DirectorySource
from churnviz.streaming.intake import EventIntake
from churnviz.streaming.service import require_stream_settings


def load_data(**settings):
    days = pd.date_range("2025-01-01", periods=30, freq="5D")
    rows = [(client_id, day) for client_id in ("a", "b", "till") for day in days]
    transactions = pd.DataFrame(rows, columns=["client_id", "time"])
    return churnviz.load({"transactions": transactions}, settings=settings)


@pytest.mark.parametrize(
    ("name", "value"),
    [("match_ids", "loose"), ("phone_region", "CH"), ("null_dates", ["2000-01-01"])],
)
def test_a_setting_of_the_run_is_refused_by_name(tmp_path, name, value):
    with pytest.raises(InputError, match=name):
        require_stream_settings(load_data(**{name: value}).metadata, DirectorySource(tmp_path))


def test_guest_ids_of_the_directory_must_be_those_of_the_run(tmp_path):
    (tmp_path / "churnviz.toml").write_text('guest_ids = ["till"]\nmatch_ids = "exact"')
    require_stream_settings(load_data(guest_ids=["till"]).metadata, DirectorySource(tmp_path))
    with pytest.raises(InputError, match="guest_ids"):
        require_stream_settings(load_data().metadata, DirectorySource(tmp_path))


def test_an_event_with_a_guest_id_is_rejected():
    intake = EventIntake(Mock(), Mock(), 0, load_data(guest_ids=["till"]))
    assert "guest id" in intake._validate_event({"type": "transaction", "client_id": "till"})
    assert intake._validate_event({"type": "transaction", "client_id": "a"}) is None
