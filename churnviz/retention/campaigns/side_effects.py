"""A campaign's secondary effects: value, cross-sell, and churn among the members' contacts."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd

from churnviz.retention.campaigns.churn_effect import build_arms
from churnviz.retention.campaigns.cohort import CampaignCohort
from churnviz.retention.campaigns.intervals import IntervalEstimate, estimate_means, estimate_rates
from churnviz.retention.campaigns.observations import observe_clients, query_contacts
from churnviz.workspace.client_ids import is_member
from churnviz.workspace.run import Run

SideEffectKind = Literal["share", "money"]


@dataclass(frozen=True)
class SideEffect:
    key: str
    title: str
    kind: SideEffectKind
    control: float
    treated: float
    difference: IntervalEstimate
    """Treated minus holdout, per client."""


def measure_side_effects(run: Run, cohort: CampaignCohort) -> list[SideEffect]:
    """Return the secondary effects that the data can measure."""
    rows, all_rows = cohort.eligible_rows, cohort.rows
    # Missing values count as 0, since exports often blank `annual_value` for churners only.
    margin = rows["annual_value"].fillna(0) * ~rows["left"]
    effects = [
        _estimate_side_effect(
            "margin",
            "Yearly margin kept, per client",
            "money",
            rows,
            margin,
        ),
        _estimate_side_effect(
            "value", "Money in less money out, per client", "money", rows, rows["net_amount"]
        ),
        _estimate_side_effect(
            "cross_sell", "Took up a new product", "share", rows, rows["new_product"]
        ),
    ]
    if run.manifest.rule.kind == "inactivity":
        lapsed = all_rows[all_rows["finished"] & all_rows["joined"] & ~all_rows["present"]]
        effects.append(
            _estimate_side_effect(
                "won_back", "Came back, of those already gone", "share", lapsed, ~lapsed["left"]
            )
        )
    if cohort.campaign.network_actions:
        contact_rows = _observe_contacts(run, cohort)
        effects.append(
            _estimate_side_effect(
                "contacts", "Their contacts who left", "share", contact_rows, contact_rows["left"]
            )
        )
    return [effect for effect in effects if effect]


def _observe_contacts(run: Run, cohort: CampaignCohort) -> pd.DataFrame:
    """Return one row per edge from a member to a non-member, assigned to the member's arm.

    Contacts of both arms are kept: dropping them would bias the smaller arm to low-degree clients.
    """
    rows = cohort.eligible_rows
    rows = rows[rows["action"].isin([*cohort.campaign.network_actions, ""])]
    edges = query_contacts(run, rows)
    edges = edges[~is_member(edges["client_id"], cohort.rows["client_id"])]
    arms = rows[["treated", "unit", "stratum", "chance"]].iloc[edges["row"]].reset_index(drop=True)
    return arms.join(observe_clients(run, edges[["client_id", "start"]], has_activity=False)).query(
        "joined and present"
    )


def _estimate_side_effect(
    key: str, label: str, kind: SideEffectKind, rows: pd.DataFrame, values: pd.Series
) -> SideEffect | None:
    arms, numbers = build_arms(rows), values.to_numpy(float)
    if not arms.is_comparable or not numbers.any():
        return None
    control, treated = (estimate_rates if kind == "share" else estimate_means)(arms, numbers)
    return SideEffect(key, label, kind, control.value, treated.value, treated.subtract(control))
