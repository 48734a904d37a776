"""What a finished campaign retains of an erased member, so that its results do not change.

The member's row keeps a pseudonym and the few figures that measurement derives from the events.
"""

import numpy as np
import pandas as pd
from pydantic import BaseModel

from churnviz.workspace.erasure.erased_ids import PSEUDONYM_PREFIX
from churnviz.workspace.run import Run

FROZEN_COLUMN = "frozen_observation"
"""The column of a campaign's members with an erased member's `FrozenObservation`, as JSON."""


class FrozenObservation(BaseModel, ser_json_inf_nan="constants"):
    """The columns of a `CampaignCohort` that come from the run's data."""

    joined: bool
    present: bool
    left: bool
    new_product: bool
    net_amount: float
    days_silent: float
    events_before: float
    spend_before: float
    products_before: float
    risk: float
    annual_value: float
    absent_months: list[float]
    """The whole and half months from `start` at which the member was no client."""


def read_frozen_observations(rows: pd.DataFrame) -> dict[int, FrozenObservation]:
    """Return the observation of each erased member in `rows`, by row position."""
    if FROZEN_COLUMN not in rows:
        return {}
    texts = rows[FROZEN_COLUMN]
    positions = np.flatnonzero(texts.notna()).tolist()
    return {i: FrozenObservation.model_validate_json(texts.iloc[i]) for i in positions}


def restore_frozen_observations(run: Run, rows: pd.DataFrame) -> pd.DataFrame:
    """Return the result `rows` of `observe_clients` with the erased members filled in.

    An erased member's `node` is negative, and the same in every campaign.
    """
    if not (observations := read_frozen_observations(rows)):
        return rows
    rows = rows.copy()
    for position, observation in observations.items():
        member = rows.iloc[position]
        if not member["client_id"].startswith(PSEUDONYM_PREFIX):  # The erasure is under way.
            continue
        values = observation.model_dump(exclude={"absent_months"}) | {
            "known": True,
            "finished": run.manifest.rule.get_label_time(member["start"]) <= run.manifest.as_of,
            "node": -1 - int(member["client_id"][-7:], 16),
        }
        for name in rows.columns.intersection(list(values)):
            rows.loc[rows.index[position], name] = rows[name].dtype.type(values[name])
    return rows
