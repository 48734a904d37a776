"""Realized value as text and tables, shared by the page, the CLI and reports."""

import pandas as pd

from churnviz.formatting import MISSING_TEXT, format_count, format_quantity, format_range
from churnviz.retention.campaigns.intervals import IntervalEstimate
from churnviz.retention.campaigns.realized_value import HORIZONS, RealizedValue, ValueTotal
from churnviz.retention.currency import MoneyFormatter

METHOD_NOTE = (
    "Margin retained is the treated against the hold-out, at each campaign’s latest measurement. "
    "Who stayed is measured up to then, and how long they stay afterwards is projected. Ranges are "
    "95% intervals."
)


def format_horizon(horizon: int) -> str:
    return f"{horizon} months" if horizon else "Window’s end"


def format_estimate(estimate: IntervalEstimate | None, money: MoneyFormatter) -> str:
    if estimate is None:
        return "no costs given"
    bounds = format_range(estimate.bounds, money.format_short)
    return f"{money.format_short(estimate.value)} ({bounds})"


def describe_realized_value(value: RealizedValue) -> str:
    """Return the result in one sentence. It contains no user input."""
    if value.total is None:
        return "No campaign with a fair hold-out had finished by the date of this data."
    money, margin = MoneyFormatter(value.currency), "assumed " * value.is_margin_assumed + "margin"
    total = value.total.select(lambda entry: entry.cost is not None) or value.total
    campaigns = format_quantity(len({entry.campaign.id for entry in total.entries}), "campaign")
    if (net := total.net_value) is None:
        return (
            f"{campaigns} retained {format_estimate(total.retained_margin, money)} of {margin}, "
            "at an unknown cost."
        )
    verdict = "a net gain" if net.low > 0 else "a net loss" if net.high < 0 else "unclear so far"
    return (
        f"{campaigns}{' with known costs' * (total != value.total)} cost "
        f"{money.format_short(total.cost)} and retained "
        f"{money.format_short(total.retained_margin.value)} of {margin}: a net value of "
        f"{format_estimate(net, money)}, which is {verdict}."
    )


def list_value_notes(value: RealizedValue) -> list[str]:
    """Return the comparison with the plans, notes of every campaign, and what the figures omit."""
    money, notes = MoneyFormatter(value.currency), []
    if value.total and (planned := value.total.select(lambda e: e.planned_net_value is not None)):
        notes.append(
            f"The plans promised a net value of {money.format_short(planned.planned_net_value)}, "
            f"and their campaigns realized {format_estimate(planned.net_value, money)}."
        )
    notes_by_campaign = {entry.campaign.id: entry.campaign.notes for entry in value.entries}
    if len(notes_by_campaign) > 1 and len(distinct_notes := {*notes_by_campaign.values()}) == 1:
        notes += distinct_notes.pop()
    if value.total and value.total.cost is None:
        notes.append("Some imported campaigns have no costs. Add them as outcomes.")
    if value.unmeasured_cost:
        notes.append(
            f"Another {money.format_short(value.unmeasured_cost)} was spent where no result can be "
            "measured: on clients who had already left or whose window is open, on very short "
            "lists, or without a fair hold-out."
        )
    return notes


def build_action_table(value: RealizedValue) -> pd.DataFrame:
    """Return one row for each action at its latest horizons, and the total of several."""
    money = MoneyFormatter(value.currency)
    totals = [(total.entries[0].action_name, total) for total in value.by_action.values()]
    if value.total and len(totals) > 1:
        totals.append(("Total", value.total))
    return pd.DataFrame(
        {
            "Action": name,
            "Net value": format_estimate(total.net_value, money),
            "Plan promised": money.format_short(total.planned_net_value),
            "Treated": format_count(sum(entry.treated_count for entry in total.entries)),
            "Cost": money.format_short(total.cost),
            "Margin retained": money.format_short(total.retained_margin.value),
            "Of it, earned so far": money.format_short(total.earned_margin),
        }
        for name, total in totals
    )


def build_month_table(value: RealizedValue) -> pd.DataFrame:
    """Return one row for each month and action, latest first, with a column for each horizon."""
    money = MoneyFormatter(value.currency)
    latest = value.total.group_by(lambda entry: (entry.month, entry.action)) if value.total else {}
    horizons = [h for h in HORIZONS if any(entry.horizon == h for entry in value.entries)]

    def format_net_value(total: ValueTotal | None, expected_count: int) -> str:
        # A horizon that only some of the month's campaigns have reached is not comparable.
        is_complete = total and len(total.entries) == expected_count
        return format_estimate(total.net_value, money) if total and is_complete else MISSING_TEXT

    return pd.DataFrame(
        {
            "Month": month,
            "Action": total.entries[0].action_name,
            "Cost": money.format_short(total.cost),
            "Margin retained": money.format_short(total.retained_margin.value),
            "Plan promised": money.format_short(total.planned_net_value),
        }
        | {
            f"Net value, {format_horizon(horizon).lower()}": format_net_value(
                value.by_month.get((month, key, horizon)), len(total.entries)
            )
            for horizon in horizons
        }
        for (month, key), total in reversed(latest.items())
    )
