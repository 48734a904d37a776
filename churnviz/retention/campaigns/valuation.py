"""The estimates from all of a run's clients that value a campaign's members.

An erasure stores them first, so that the realized value does not change with the set of clients.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import BaseModel

from churnviz.files import write_file
from churnviz.retention.campaigns.records import Campaign, load_members
from churnviz.retention.planning.portfolio_reader import read_survival_model
from churnviz.retention.planning.scenario import LifetimeValueSettings
from churnviz.retention.planning.survival import SurvivalModel
from churnviz.workspace.caching import shared_cache
from churnviz.workspace.integrity import report_damaged_result
from churnviz.workspace.queries.value import BASIS_COLUMNS, ValueMeasure, fit_value_measure
from churnviz.workspace.run import Run


@dataclass(frozen=True)
class MarginBasis:
    measure: ValueMeasure
    default_margin: float
    """The margin of every member if `measure` is assumed, else of a member without a value."""


class _FrozenValuation(BaseModel):
    hazard: list[list[float]]
    window_days: int
    bases: dict[str, MarginBasis] = {}
    """By campaign id."""


def read_margin_basis(run: Run, campaign: Campaign, nodes: pd.Series) -> MarginBasis:
    """Return the basis for `campaign`, whose members are `nodes` of `run`."""
    if (frozen := _read_frozen_valuation(run)) and campaign.id in frozen.bases:
        return frozen.bases[campaign.id]
    scenario = campaign.scenario.with_currency(run.manifest.currency)
    measure, margins, median = _read_margins(run, scenario.worth, scenario.currency)
    # Churners are no longer scored, so all members take the mean margin of those who are.
    if measure.is_assumed and not np.isnan(mean_margin := nodes.map(margins).mean()):
        return MarginBasis(measure, float(mean_margin))
    return MarginBasis(measure, median)


@shared_cache(2)
def _read_margins(
    run: Run, settings: LifetimeValueSettings, currency: str
) -> tuple[ValueMeasure, pd.Series, float]:
    """Return the measure, the scored clients' margins by node, and their median."""
    scores = run.sql(f"SELECT node, {', '.join(BASIS_COLUMNS.values())} FROM scores")
    columns = {name: scores[name].to_numpy(float, na_value=np.nan) for name in scores.columns}
    measure = fit_value_measure(columns, settings.basis, settings.rates, currency)
    margins = pd.Series(measure.compute_margins(columns), scores["node"])
    return measure, margins, float(margins.median()) if len(margins) else measure.rate


def read_member_survival(run: Run) -> SurvivalModel:
    if frozen := _read_frozen_valuation(run):
        return SurvivalModel(np.array(frozen.hazard), frozen.window_days)
    return read_survival_model(run)


def freeze_valuation(run: Run, campaigns: list[Campaign]) -> None:
    """Store the current estimates for `campaigns`. Those that are already stored are kept."""
    model, frozen = read_member_survival(run), _read_frozen_valuation(run)
    frozen = frozen or _FrozenValuation(hazard=model.hazard.tolist(), window_days=model.window_days)
    for campaign in campaigns:
        if campaign.id not in frozen.bases:
            members = load_members(run.workspace, campaign, ["client_id"])
            query = "SELECT node FROM nodes JOIN members ON id = client_id"
            nodes = run.sql(query, members=members)["node"]
            frozen.bases[campaign.id] = read_margin_basis(run, campaign, nodes)
    write_file(_get_path(run), frozen.model_dump_json())


def _read_frozen_valuation(run: Run) -> _FrozenValuation | None:
    if not (path := _get_path(run)).exists():
        return None
    with report_damaged_result(path):
        return _FrozenValuation.model_validate_json(path.read_bytes())


def _get_path(run: Run) -> Path:
    return run.workspace / "analyses" / run.id / "valuation.json"
