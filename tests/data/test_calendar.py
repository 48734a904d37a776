"""Calendar arithmetic against the standard library, and churn in data with a monthly schedule."""

from calendar import monthrange
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import churnviz
from churnviz.data.calendar import Calendar
from churnviz.data.ingest.report import IngestReport
from churnviz.data.labels import build_examples, get_exits, is_period_finished
from churnviz.data.profile import add_every_rule, build_profile, summarize_churn
from churnviz.data.splits import list_stored_cutoffs, split_cutoffs
from churnviz.data.timestamps import DAY, format_iso_date, to_datetime, to_seconds
from churnviz.features.snapshot import build_timeline_features
from churnviz.features.spec import choose_feature_spec
from churnviz.features.timeline import Timeline
from tests.matrices import generate_dataset

DATES = st.dates(date(2023, 1, 1), date(2025, 12, 31))
MONTH_ENDS = st.sampled_from(["2024-01-30", "2024-02-29", "2024-03-31", "2025-05-31"])


def add_months(timestamp, months):
    year, month_index = divmod(timestamp.year * 12 + timestamp.month - 1 + months, 12)
    day_count = monthrange(year, month_index + 1)[1]
    if timestamp.day > day_count:
        return datetime(year, month_index + 1, 1) + timedelta(day_count)
    return timestamp.replace(year=year, month=month_index + 1)


def create_bills(day_of_month, month_count=10):
    """40 clients who pay every month, at any hour, on that day or else on the month's last."""
    months = pd.period_range("2024-06", periods=month_count, freq="M")
    dates = [m.start_time.replace(day=min(day_of_month, m.days_in_month)) for m in months]
    hours = np.random.default_rng(0).integers(0, 24, 40 * month_count)
    times = pd.DatetimeIndex(dates).repeat(40) + pd.to_timedelta(hours, unit="h")
    return pd.DataFrame({"client_id": np.tile(np.arange(40), month_count), "time": times})


@given(DATES | MONTH_ENDS, st.integers(0, DAY - 1), st.integers(1, 4), st.integers(-13, 13))
def test_a_shift_by_months_equals_the_reference(start, seconds, months, periods):
    time, calendar = to_seconds(start) + seconds, Calendar.from_months(months)
    expected = to_seconds(add_months(to_datetime(time), months * periods))
    assert calendar.shift(time, periods) == expected
    assert calendar.shift(np.array([time]), periods).tolist() == [expected]


@given(
    DATES | MONTH_ENDS,
    st.sampled_from([Calendar(14), Calendar(90), *map(Calendar.from_months, (1, 2, 3))]),
    st.integers(1, 72),
)
def test_steps_subdivide_the_periods_before_the_end(end_date, calendar, step_count):
    end = to_seconds(end_date)
    grid = calendar.create_step_grid(end, step_count)
    last = grid.find_step(end)
    assert last >= step_count
    for periods in range(last // calendar.steps_per_period + 1):
        step = last - periods * calendar.steps_per_period
        assert grid.get_start(step) == calendar.shift(end, -periods)
    steps = np.arange(-40, last + 40)
    starts = grid.get_start(steps)
    assert grid.find_step(starts).tolist() == steps.tolist()
    assert grid.find_step(starts - 1).tolist() == (steps - 1).tolist()
    assert abs(grid.get_length(steps) - calendar.mean_step_length).max() < 2 * DAY


@given(st.integers(0, 1000), st.integers(20, 88))
def test_inactivity_labels_under_months_equal_the_reference(seed, cutoff_day):
    data = generate_dataset(seed, event_count=100, churn={"rule": "inactivity", "months": 1})
    cutoff = to_seconds("2024-01-01") + cutoff_day * DAY
    start, stop = (to_seconds(add_months(to_datetime(cutoff), months)) for months in (-1, 1))
    events = pd.concat([data.transactions, data.links.rename(columns={"source": "node"})])
    active_before, active_after = (
        set(events["node"][(events["time"] >= first) & (events["time"] < last)])
        for first, last in ((start, cutoff), (cutoff, stop))
    )
    if stop <= data.end:
        rows = build_examples(data, cutoff)
        expected = {node: node not in active_after for node in active_before}
        assert dict(zip(rows["node"], rows["label"], strict=True)) == expected


@pytest.mark.parametrize("day_of_month", [1, 15, 28, 30, 31])
@pytest.mark.parametrize("as_of", [None, "2025-01-31", "2025-03-01"])
def test_monthly_bills_show_no_churn(day_of_month, as_of):
    data = churnviz.load({"transactions": create_bills(day_of_month)}, as_of)
    assert data.rule.description == "has no activity in the next 1 month"
    assert get_exits(data).empty
    assert {(period.at_risk, period.left) for period in summarize_churn(data).periods} == {(40, 0)}
    for cutoff in split_cutoffs(data, dense=True).finished:
        assert build_examples(data, cutoff)["label"].tolist() == [0] * 40


def test_a_missed_bill_is_churn_in_exactly_one_period():
    bills = create_bills(1)
    bills = bills[(bills["client_id"] != 7) | (bills["time"] < "2024-11-01")]
    data = churnviz.load({"transactions": bills})
    finished = [cutoff for cutoff in list_stored_cutoffs(data) if is_period_finished(data, cutoff)]
    churned = [cutoff for cutoff in finished if build_examples(data, cutoff)["label"].any()]
    assert list(map(format_iso_date, churned)) == ["2024-10-02"]


def test_every_period_of_the_features_holds_one_monthly_bill():
    data = churnviz.load({"transactions": create_bills(1)}, "2025-03-01")
    feature_spec = choose_feature_spec(data)
    timeline = Timeline.from_dataset(data, feature_spec)
    for cutoff in list_stored_cutoffs(data)[-5:]:
        view = data.before(cutoff)
        block, _ = build_timeline_features(
            view, timeline.truncate_at(cutoff), np.arange(40), feature_spec
        )
        keys = ("events_window", "events_long", "windows_4", "trend_step", "lapses")
        assert [set(block[key]) for key in keys] == [{1}, {4}, {4}, {1}, {0}]
    assert "Events, last 1 month" in [feature.title for feature in block.features]


def test_closures_at_month_ends_make_months_the_default_and_one_mass_closure_does_not():
    events = pd.DataFrame({"client_id": "0", "time": pd.date_range("2024-01-01", periods=300)})
    month_ends = pd.date_range("2024-02-01", periods=6, freq="ME")
    for closed_at, expected in ((month_ends.repeat(5), "1 month"), (month_ends[0], "30 days")):
        clients = pd.DataFrame({"client_id": np.arange(30), "closed_at": closed_at})
        data = churnviz.load({"transactions": events, "clients": clients})
        assert data.rule.description == f"closes within {expected}"


def test_a_period_shorter_than_the_data_frequency_is_rejected_and_not_listed():
    monthly = {"transactions": create_bills(1)}
    for days in (7, 30):
        with pytest.raises(churnviz.InputError, match=rf"1 month apart.*{days} days.*months = 1"):
            split_cutoffs(churnviz.load(monthly, churn={"days": days}), dense=True)
    data = churnviz.load(monthly)
    offered = [
        rule.period for rule in add_every_rule(build_profile(data, IngestReport()), data).rules
    ]
    assert offered == ["60 days", "90 days", "180 days", "1 month", "3 months", "6 months"]

    weeks = pd.date_range("2024-01-01", periods=20, freq="W").repeat(15)
    weekly = {"transactions": pd.DataFrame({"client_id": np.arange(300) % 15, "time": weeks})}
    with pytest.raises(churnviz.InputError, match=r"7 days apart.*days = 7"):
        split_cutoffs(churnviz.load(weekly, churn={"days": 5}), dense=True)
    assert split_cutoffs(churnviz.load(weekly, churn={"days": 7}), dense=True).train


def test_days_and_months_together_are_rejected():
    with pytest.raises(churnviz.InputError, match="either 'days' or 'months'"):
        churnviz.load({"transactions": create_bills(1)}, churn={"days": 60, "months": 2})
