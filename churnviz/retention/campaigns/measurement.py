"""Measure a campaign by intention to treat, in the data of a later run."""

from dataclasses import asdict, dataclass, field
from typing import Any

import pandas as pd

from churnviz.data.timestamps import DAY, format_date, format_iso_date
from churnviz.formatting import format_count, format_percent, format_quantity, format_range
from churnviz.retention.campaigns.balance import BalanceCheck
from churnviz.retention.campaigns.churn_effect import (
    CampaignVerdict,
    ChurnEffect,
    PaybackVerdict,
    estimate_churn_effect,
    serialize_churn_effect,
)
from churnviz.retention.campaigns.cohort import CampaignCohort, load_cohort
from churnviz.retention.campaigns.records import Campaign
from churnviz.retention.campaigns.side_effects import SideEffect, measure_side_effects
from churnviz.workspace.queries.value import ValueMeasure
from churnviz.workspace.run import Run


@dataclass(frozen=True, eq=False)
class CampaignMeasurement:
    campaign: Campaign
    run_id: str
    verdict: CampaignVerdict
    message: str
    """The result as text. It contains no user input."""
    payback_verdict: PaybackVerdict
    payback_message: str
    value_measure: ValueMeasure
    ready_on: int
    """The earliest `as_of` at which every member's outcome is observable."""
    overall: ChurnEffect | None = None
    actions: dict[str, ChurnEffect] = field(default_factory=dict)
    side_effects: list[SideEffect] = field(default_factory=list)
    balance: list[BalanceCheck] = field(default_factory=list)
    reached_count: int | None = None
    accepted_count: int | None = None
    notes: list[str] = field(default_factory=list)

    def to_summary(self) -> dict[str, Any]:
        """Return the results as JSON-serialisable values."""
        return {
            "name": self.campaign.name,
            **serialize_churn_effect(self.overall),
            "verdict": self.verdict,
            "payback_verdict": self.payback_verdict,
            "currency": self.value_measure.currency,
            "is_margin_assumed": self.value_measure.is_assumed,
            "run": self.run_id,
            "start": format_iso_date(self.campaign.start),
            "ready_on": format_iso_date(self.ready_on),
            "reached": self.reached_count,
            "accepted": self.accepted_count,
            "actions": [
                {"action": key, **serialize_churn_effect(result)}
                for key, result in self.actions.items()
            ],
            "changes": [asdict(effect) for effect in self.side_effects],
            "balance": [asdict(check) for check in self.balance],
            "notes": self.notes,
        }


def measure_campaign(run: Run, campaign: Campaign) -> CampaignMeasurement:
    """Measure `campaign` under the churn rule of `run`, from each member's `start`."""
    cohort = load_cohort(run, campaign)
    ready_on = -(-run.manifest.rule.get_label_time(campaign.last_start) // DAY) * DAY
    result = _estimate_effect(cohort, cohort.eligible_rows)
    verdict, message = _decide_verdict(cohort, result, ready_on, run.manifest.as_of)
    payback_verdict = result.payback_verdict if result else "inconclusive"
    if payback_verdict == "inconclusive" and ready_on > run.manifest.as_of:
        payback_verdict = "too early"
    outcomes = cohort.rows.query("treated")[["reached", "accepted"]]
    reached_count, accepted_count = (
        int(outcomes[name].sum()) if outcomes[name].notna().any() else None for name in outcomes
    )
    actions = {
        key: _estimate_effect(cohort, cohort.get_action_rows(key)) for key, _ in campaign.actions
    }
    return CampaignMeasurement(
        campaign,
        run.id,
        verdict,
        message,
        payback_verdict,
        _describe_payback(cohort, result) if result and result.is_balanced else "",
        cohort.value_measure,
        ready_on,
        result,
        {key: effect for key, effect in actions.items() if effect},
        measure_side_effects(run, cohort) if campaign.start < run.manifest.as_of else [],
        cohort.check_covariates(cohort.eligible_rows if result else cohort.rows),
        reached_count,
        accepted_count,
        [*campaign.notes, *_build_notes(run, cohort, result)],
    )


def _estimate_effect(cohort: CampaignCohort, rows: pd.DataFrame) -> ChurnEffect | None:
    return estimate_churn_effect([rows], cohort.is_balanced(rows))


def _decide_verdict(
    cohort: CampaignCohort, result: ChurnEffect | None, ready_on: int, as_of: int
) -> tuple[CampaignVerdict, str]:
    if ready_on > as_of and (result is None or result.verdict == "inconclusive"):
        return "too early", f"Too early to tell: it takes data as of {format_date(ready_on)}."
    if result is None:
        return "inconclusive", "Inconclusive: an arm has too few clients who could still leave."
    rates = (
        f"{format_percent(result.treated_rate.value, 1)} of the treated left, against "
        f"{format_percent(result.control_rate.value, 1)} of the hold-out"
    )
    if not result.is_balanced:
        return "inconclusive", f"Inconclusive: {rates}, but the two differed before it began."
    if result.verdict == "inconclusive":
        return "inconclusive", f"Inconclusive: {rates}, which chance could explain."
    clients = format_quantity(round(abs(result.saved.value)), "client")
    if result.verdict == "harmed":
        return "harmed", f"It raised churn: {rates}. That lost about {clients}."
    unit_cost = cohort.value_measure.format(result.cost_per_saved)
    price = "" if result.cost_per_saved is None else f", at {unit_cost} each"
    return "worked", f"It reduced churn: {rates}. That saved about {clients}{price}."


def _describe_payback(cohort: CampaignCohort, result: ChurnEffect) -> str:
    """Compare the cost with the retained margin: an effective campaign can still lose money."""
    margin, value = result.retained_margin, cohort.value_measure
    if margin is None or result.cost is None:
        return "Whether it paid back is unknown: add the costs as outcomes." * (result.cost is None)
    verdict = result.payback_verdict
    opening = "Whether it paid back is unclear" if verdict == "inconclusive" else f"It {verdict}"
    months = format_quantity(cohort.campaign.scenario.worth.months, "month")
    return (
        f"{opening}: it cost {value.format(result.cost)}, against {value.format(margin.value)} "
        f"({format_range(margin.bounds, value.format)}) of "
        f"{'assumed margin' if value.is_assumed else 'margin'} kept, projected over {months}."
    )


def _build_notes(run: Run, cohort: CampaignCohort, result: ChurnEffect | None) -> list[str]:
    rows, rule, original_rule = cohort.rows, run.manifest.rule, cohort.campaign.rule
    known_mask, finished = rows["known"], rows["finished"]
    masks = {
        "Not counted, as the data has no such client": ~known_mask,
        "Not counted, as their churn window is still open": known_mask & ~finished & bool(result),
        "Not counted, as they were not yet clients on their date": finished & ~rows["joined"],
        "Not counted, as they had left before their date": finished
        & rows["joined"]
        & ~rows["present"],
        "Reached although held out, which makes the effect look smaller": ~rows["treated"]
        & (rows["reached"] == 1),
        "Treated with no cost given, taken as 0": rows["treated"] & rows["cost_blank"],
    }
    notes = [f"{label}: {format_count(mask.sum())}." for label, mask in masks.items() if mask.any()]
    if rule.description != original_rule.description:
        notes.append(
            f"Leaving now means that a client {rule.description}. When the campaign was recorded, "
            f"it meant that a client {original_rule.description}."
        )
    return notes
