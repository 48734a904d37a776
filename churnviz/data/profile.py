"""The data profile: counts, churn per period and data quality warnings."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd

from churnviz.data import labels
from churnviz.data import profile_document as document
from churnviz.data.calendar import Calendar
from churnviz.data.dataset import Dataset
from churnviz.data.feed.checks import check_feed
from churnviz.data.feed.report import FeedReport
from churnviz.data.flat.outcomes import get_labels, get_training_cutoff
from churnviz.data.ingest.consistency import get_unlisted_mask
from churnviz.data.ingest.report import IngestReport, quote_value
from churnviz.data.ingest.role_inference import add_proposal
from churnviz.data.memory_map import iter_chunks
from churnviz.data.profile_document import ChurnProfile, DataProfile, ProfileWithRules
from churnviz.data.rule_inference import ASSUMED_CALENDAR, count_exits_by_rule, has_activity_events
from churnviz.data.settings import DatasetSettings
from churnviz.data.splits import build_training_split, describe_unsupported_period
from churnviz.data.tenure import is_account_change, is_churn_reason
from churnviz.data.timestamps import DAY, format_iso_date, to_datetime
from churnviz.errors import InputError
from churnviz.formatting import format_quantity

STANDARD_CALENDARS = (
    *map(Calendar, (7, 14, 30, 60, 90, 180)),
    *map(Calendar.from_months, (1, 3, 6)),
)
"""The periods that a user can select."""
FLAT_CALENDARS = tuple(map(Calendar.from_months, (1, 3, 6, 12, 24)))
_MAX_PERIODS = 24
_MAX_REASONS = 20


def build_profile(
    data: Dataset, report: IngestReport, feed: FeedReport | None = None
) -> DataProfile:
    """Return the profile as JSON-serializable values. docs/data-format.md describes the keys."""
    feed = feed or check_feed(data)
    amounts = data.transactions["amount"].to_numpy()
    is_imputed = data.transactions["filled"].to_numpy()
    churn, duplicates = summarize_churn(data), _count_duplicates(data)
    activity, contacts = _summarize_daily_events(data), _summarize_degrees(data)
    notes = data.metadata.notes + [
        f"{format_quantity(count, 'row')} of {name} with the same values as another: all are kept."
        for name, count in duplicates.items()
        if count
    ]
    return DataProfile(
        name=data.metadata.name,
        simulated=data.metadata.simulated,
        clients=int(data.is_client.sum()),
        outsiders=int((~data.is_client).sum()),
        unknown_ids=int(get_unlisted_mask(data).sum()),
        transactions=len(data.transactions),
        links=len(data.links),
        event_counts={s.name: len(rows) for s, rows in data.events.items() if not s.is_snapshot},
        event_columns={
            schema.name: document.EventColumns.model_validate(schema, from_attributes=True)
            for schema in data.events
            if schema.is_declared
        },
        snapshots=0 if data.snapshots is None else len(data.snapshots),
        accounts=len(data.accounts),
        proposals=[
            document.ProposedMapping(
                file=p.mapping.file[0],
                table=p.table,
                columns=p.mapping.columns,
                is_applied=p.is_applied,
            )
            for p in report.proposals
        ],
        proposed_settings=reduce(add_proposal, report.proposals, DatasetSettings()).to_toml(),
        products=len(data.products),
        shocks=len(data.shocks),
        scores=len(data.outside_scores),
        closures=len(data.churn_closures),
        closure_reasons=_count_closure_reasons(data),
        do_not_contact=int(data.nodes["do_not_contact"].sum()),
        first=to_datetime(
            min((times[0] for times in data.activity_times), default=data.end)
        ).isoformat(),
        last=to_datetime(
            max((times[-1] for times in data.activity_times), default=data.end)
        ).isoformat(),
        as_of=format_iso_date(data.end),
        amount_total=round(float(amounts[~is_imputed].sum()), 6),
        amounts_filled=int(is_imputed.sum()),
        automatic=int(data.transactions["automatic"].sum()),
        link_kinds=data.metadata.link_kinds,
        attributes={
            name: "number" if dtype == np.float64 else "date" if dtype.kind == "M" else "text"
            for name, dtype in data.attributes.dtypes.iloc[2:].items()
        },
        files=[
            document.FileRows(table=table, file=file, rows=rows)
            for (table, file), rows in report.rows_read.items()
        ],
        skipped_files=[
            document.SkippedFile(file=file, reason=reason)
            for file, reason in report.skipped_files.items()
        ],
        set_aside=[
            document.RejectedRows(
                table=key[0], reason=key[1], rows=rows, where=report.examples[key]
            )
            for key, rows in report.rejected_rows.items()
        ],
        **activity.model_dump(exclude={"notes"}),
        **contacts.model_dump(exclude={"notes"}),
        duplicates=duplicates,
        churn=churn,
        feed_alerts=feed.alerts,
        feed=feed,
        notes=notes + feed.alerts + activity.notes + contacts.notes + churn.notes,
    )


def add_every_rule(data_profile: DataProfile, data: Dataset) -> ProfileWithRules:
    """Add the churn under each rule that a user may pick, the data's own kind first."""
    if data.rule.is_undated:
        calendars = sorted({*FLAT_CALENDARS, data.rule.calendar}, key=lambda c: c.days)
        variants = (replace(data.rule, days=c.days, months=c.months) for c in calendars)
        return ProfileWithRules(
            **dict(data_profile),
            rules=[summarize_churn(replace(data, rule=rule)) for rule in variants],
            default_periods={"closure": ASSUMED_CALENDAR.describe()},
        )
    others = [name for name, count in count_exits_by_rule(data).items() if count]
    others += ["inactivity"] if has_activity_events(data) else []
    kinds = dict.fromkeys([data.rule.name, *others])

    rules, default_periods = [], {}
    for kind in kinds:
        choice = replace(data.overrides, kind=kind, days=None, months=None)
        default_rule = replace(data, overrides=choice).truncate_as_of(data.end).rule
        default_periods[kind] = default_rule.calendar.describe()
        required = {default_rule.calendar, data.overrides.calendar or default_rule.calendar}
        for calendar in sorted({*STANDARD_CALENDARS, *required}, key=lambda c: (c.months, c.days)):
            rule = replace(default_rule, days=calendar.days, months=calendar.months)
            variant = replace(data, rule=rule)
            if calendar in required or not describe_unsupported_period(variant):
                rules.append(summarize_churn(variant))
    return ProfileWithRules(**dict(data_profile), rules=rules, default_periods=default_periods)


def summarize_churn(data: Dataset) -> ChurnProfile:
    """Return the rule, the churner count of each finished period (oldest first) and warnings."""
    rule = data.rule
    first = rule.calendar.shift(data.start) if rule.kind == "inactivity" else data.start + DAY
    last = data.end - rule.label_delay
    cutoffs = rule.calendar.list_cutoffs(first, last, _MAX_PERIODS + 1)[:-1]
    finished = (cutoff for cutoff in cutoffs if labels.is_period_finished(data, cutoff))
    outcomes = {format_iso_date(c): labels.build_examples(data, c)["label"] for c in finished}
    if rule.is_undated:
        outcomes = {format_iso_date(get_training_cutoff(data)): get_labels(data)}
    exit_count = sum(int(churned.sum()) for churned in outcomes.values())
    try:
        build_training_split(data)
        can_build, exits = exit_count > 0, format_quantity(exit_count, "exit")
        scope = " in finished periods" * (not rule.is_undated)
        warning = f"With {exits}{scope}, there is little to learn from."
        if rule.kind == "inactivity" and rule.days >= 2 * data.get_schedule(rule.kind)[0]:
            warning += " Try a shorter period."
        notes = [warning] if exit_count < 50 else []
    except InputError as error:
        can_build, notes = False, [str(error)]
    return ChurnProfile(
        rule=rule.name,
        period=rule.calendar.describe(),
        days=rule.days,
        months=rule.months or None,
        delay_days=rule.delay_days,
        meaning=rule.description,
        periods=[
            document.ChurnPeriod(start=start, at_risk=len(churned), left=int(churned.sum()))
            for start, churned in outcomes.items()
            if len(churned)
        ],
        can_build=can_build,
        is_undated=rule.is_undated,
        notes=notes,
    )


def _count_closure_reasons(data: Dataset) -> list[document.ClosureReason]:
    """Return the closures for each given reason, the most frequent first."""
    reasons = data.rule_closures["reason"][~is_account_change(data.rule_closures, data.grace_days)]
    counts = reasons[reasons != ""].value_counts().head(_MAX_REASONS).reset_index()
    is_churn = is_churn_reason(counts["reason"], data.overrides.non_churn_reasons)
    rows = counts.assign(is_churn=is_churn).to_dict("records")
    return [document.ClosureReason(**row) for row in rows]


def _count_duplicates(data: Dataset) -> dict[str, int]:
    counts = {}
    for schema, table in data.events.items():
        # The table is sorted by every column, so equal rows are adjacent.
        time, node = table["time"].to_numpy(), table[schema.key].to_numpy()
        rows = np.flatnonzero((time[1:] == time[:-1]) & (node[1:] == node[:-1]))
        for _, column in table.items():
            first, second = column.array[rows], column.array[rows + 1]
            rows = rows[np.asarray(first == second) | (pd.isna(first) & pd.isna(second))]
        counts[schema.name] = len(rows)
    return counts


def _summarize_daily_events(data: Dataset) -> document.ActivityProfile:
    """List the gaps in the history, and find final days that were exported incomplete."""
    daily_counts = data.count_daily_events()
    day_count = len(daily_counts)
    dates = [format_iso_date(data.start + day * DAY) for day in range(day_count)]
    gaps = [
        document.Gap(
            from_=format_iso_date(start), to=format_iso_date(stop - 1), days=(stop - start) // DAY
        )
        for start, stop in sorted({(gap.start, gap.stop) for gap in data.metadata.gaps})
    ]
    is_daily = np.count_nonzero(daily_counts) > day_count / 2
    tail_start, notes = _find_incomplete_tail(daily_counts) if is_daily else None, []
    tail_date = None if tail_start is None else dates[tail_start]
    if tail_date:
        notes.append(
            f"From {tail_date} there are under half the usual events. If the export is unfinished "
            f"there, build as of {tail_date}."
        )
    week_starts = np.arange(day_count % 7, day_count, 7)
    weekly_counts = np.add.reduceat(daily_counts, week_starts) if len(week_starts) else week_starts
    weeks = document.WeeklyActivity(week=dates[day_count % 7 :: 7], events=weekly_counts.tolist())
    return document.ActivityProfile(
        gaps=gaps, unfinished_from=tail_date, activity=weeks, notes=notes
    )


def _find_incomplete_tail(daily_counts: np.ndarray) -> int | None:
    """Return the first of the trailing days that all have under half their weekday's median."""
    day, first_day = len(daily_counts) - 1, None
    while day >= 14:
        weekday_median = np.median(daily_counts[day - 7 :: -7][:12])
        if weekday_median >= 20:
            if daily_counts[day] >= weekday_median / 2:
                break
            first_day = day
        elif daily_counts[day - 7 : day].mean() < 20:
            break
        day -= 1
    return first_day


def _summarize_degrees(data: Dataset) -> document.ContactProfile:
    """Return the degree distribution over the whole history, and the ids that are outliers."""
    node_count = len(data.nodes)
    keys = [np.zeros(0, np.int64)]
    for links in iter_chunks(data.links):
        source, target = (links[side].to_numpy(np.int64) for side in ("source", "target"))
        pairs = np.minimum(source, target) * node_count + np.maximum(source, target)
        keys.append(pairs[source != target])
        if sum(map(len, keys)) > 2 * len(keys[0]):
            keys = [pd.unique(np.concatenate(keys))]
    endpoints = np.divmod(pd.unique(np.concatenate(keys)), node_count)
    degree = np.bincount(np.concatenate(endpoints), minlength=node_count)
    sorted_degrees = np.sort(degree[degree > 0])[::-1]
    if not len(sorted_degrees):
        return document.ContactProfile(degrees=[], false_hubs=[], busiest=[], notes=[])
    bin_counts = np.bincount(np.log2(sorted_degrees).astype(int))
    # A real hub is the top of a smooth tail. False hubs lie above a jump in the sorted degrees.
    top = sorted_degrees[: 20 + 1]
    is_high = top[:-1] >= max(50, 10 * np.median(sorted_degrees))
    jumps = np.flatnonzero(is_high & (top[:-1] >= 3 * top[1:]))
    hubs = [
        document.Hub(id=data.nodes["id"].iloc[node], contacts=int(degree[node]))
        for node in np.argsort(-degree, kind="stable")[: min(20, len(sorted_degrees))]
    ]
    outliers = hubs[: jumps.max(initial=-1) + 1]
    notes = [
        f"{quote_value(hub.id)} has {hub.contacts:,} contacts, far more than others. If it is a "
        "call centre or the like, list it in leave_out."
        for hub in outliers
    ]
    degrees = [
        document.DegreeBand(from_=2**log_degree, to=2 ** (log_degree + 1) - 1, ids=int(count))
        for log_degree, count in enumerate(bin_counts)
    ]
    return document.ContactProfile(degrees=degrees, false_hubs=outliers, busiest=hubs, notes=notes)
