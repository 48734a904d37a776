"""A campaign's calls and results, by agent."""

from dataclasses import dataclass, replace

import pandas as pd

from churnviz.formatting import MISSING_TEXT, format_count, format_percent, format_range
from churnviz.retention.campaigns import records
from churnviz.retention.campaigns.churn_effect import estimate_churn_effect
from churnviz.retention.campaigns.cohort import list_measurable_campaigns, load_cohort
from churnviz.retention.campaigns.intervals import IntervalEstimate
from churnviz.retention.campaigns.records import Campaign
from churnviz.workspace.assignments import read_attempts, summarize_attempts
from churnviz.workspace.run import Run
from churnviz.workspace.store import read_store

PROGRESS_NOTE = (
    "A client counts for the agent who made the call. Saves compare an agent's assigned list with "
    "the hold-out, and ranges that overlap show no difference between agents."
)
_NO_AGENT = "(no agent)"


@dataclass(frozen=True)
class AgentProgress:
    agent: str
    assigned_count: int
    remaining_count: int
    """Assigned clients for whom nobody has recorded an attempt."""
    attempt_count: int
    called_count: int
    reached_count: int
    accepted_count: int
    churn_rate: float | None = None
    """Of the assigned clients. None until the window has finished, like `saved`."""
    saved: IntervalEstimate | None = None


def measure_progress(run: Run, campaign: Campaign) -> list[AgentProgress]:
    """Return one entry for each agent of the worklists or the outcomes. Empty if there is none."""
    with read_store(run.workspace) as store:
        attempts = read_attempts(store, campaign.id)
    if campaign.capacity is None and attempts["agent"].isna().all():
        return []
    members = records.load_members(run.workspace, campaign).query("treated").set_index("client_id")
    assigned = members.get("agent", pd.Series(None, members.index, "str")).fillna(_NO_AGENT)
    attempts = attempts[attempts["client_id"].isin(members.index)]
    callers = attempts["agent"].fillna(attempts["client_id"].map(assigned)).astype("str")
    names: dict[str, str] = {}
    for name in [*(campaign.capacity.agents if campaign.capacity else ()), *callers.unique()]:
        names.setdefault(name.casefold(), name)
    attempts = attempts.assign(agent=callers.str.casefold().map(names))
    outcomes = summarize_attempts(attempts)
    remaining = assigned[~assigned.index.isin(outcomes.index)]
    entries = [
        AgentProgress(
            agent=name,
            assigned_count=int((assigned == name).sum()),
            remaining_count=int((remaining == name).sum()),
            attempt_count=int(attempts["attempt_count"][attempts["agent"] == name].sum()),
            called_count=int((outcomes["agent"] == name).sum()),
            reached_count=int(outcomes["reached"][outcomes["agent"] == name].sum()),
            accepted_count=int(outcomes["accepted"][outcomes["agent"] == name].sum()),
        )
        for name in names.values()
    ]
    if campaign.capacity is None or campaign not in list_measurable_campaigns(run):
        return entries
    # All members had one holdout probability, and an agent has too few clients for risk strata.
    rows = load_cohort(run, campaign).eligible_rows.assign(stratum=0)
    for index, entry in enumerate(entries):
        if effect := estimate_churn_effect(
            [rows[~rows["treated"] | rows["agent"].eq(entry.agent)]]
        ):
            entries[index] = replace(
                entry, churn_rate=effect.treated_rate.value, saved=effect.saved
            )
    return entries


def describe_progress(campaign: Campaign, entries: list[AgentProgress]) -> str:
    return (
        f"{sum(entry.called_count for entry in entries):,} of {campaign.treated:,} clients called, "
        f"{sum(entry.reached_count for entry in entries):,} reached, "
        f"{sum(entry.accepted_count for entry in entries):,} accepted."
    )


def build_progress_table(entries: list[AgentProgress]) -> pd.DataFrame:
    rows = []
    for entry in entries:
        counts = {
            "Assigned": entry.assigned_count,
            "Still to call": entry.remaining_count,
            "Called": entry.called_count,
            "Attempts": entry.attempt_count,
            "Reached": entry.reached_count,
            "Accepted": entry.accepted_count,
        }
        row = {"Agent": entry.agent} | {label: f"{count:,}" for label, count in counts.items()}
        if saved := entry.saved:
            row["Left"] = format_percent(entry.churn_rate)
            row["Saved"] = (
                f"{format_count(saved.value)} ({format_range(saved.bounds, format_count)})"
            )
        rows.append(row)
    return pd.DataFrame(rows).fillna(MISSING_TEXT)
