"""The finished campaigns that the demo's simulation ran."""

from pathlib import Path

import numpy as np
import pandas as pd

from churnviz.data.demo.programme import HOLDOUT_FRACTION, PROGRAMME_FILE
from churnviz.data.timestamps import DAY
from churnviz.retention.campaigns import records
from churnviz.retention.presets import BEST
from churnviz.workspace.run import Run
from churnviz.workspace.suppression import COOLDOWN_DAYS

_ACTOR = "the demo"
_PROGRAMME_NOTE = (
    "Simulated. Managers chose these lists without a model, and planned with the default effects "
    "and the churn rate of such lists in the year before."
)


def add_demo_programme(run: Run, data_directory: Path) -> None:
    """Store each month of `PROGRAMME_FILE` as a campaign that was drawn inside the simulation."""
    rows = pd.read_csv(data_directory / PROGRAMME_FILE, parse_dates=["time"])
    margins = run.sql(
        """SELECT id AS client_id, annual_value::DOUBLE AS annual_value
           FROM nodes JOIN client_attributes USING (node)"""
    )
    rows = rows.merge(margins, on="client_id", validate="many_to_one")
    with records.open_repository(run.workspace) as repository:
        for month, month_rows in rows.groupby("time"):
            members = build_programme_members(month_rows)
            keys = set(members["action"])
            campaign = records.Campaign.from_run(
                run,
                members,
                name=repository.validate_new_name(f"{month:%B %Y} (simulated)"),
                origin="drawn",
                source="the simulated managers’ lists",
                scenario=BEST.with_currency(run.manifest.currency),
                actions=tuple((a.key, a.name) for a in BEST.actions if a.key in keys),
                cooldown_days=COOLDOWN_DAYS,
                notes=(_PROGRAMME_NOTE,),
            )
            repository.add_campaign(campaign, members, _ACTOR)


def build_programme_members(rows: pd.DataFrame) -> pd.DataFrame:
    """Convert one month's `rows` to campaign members, with the default actions' assumptions."""
    actions = [BEST.get_action(key) for key in rows["action"]]
    start = rows["time"].to_numpy("datetime64[s]").astype(np.int64)
    members = rows.drop(columns="time").reset_index(drop=True)
    return members.assign(
        cost=[float(action.expected_cost) for action in actions],
        saved=members["risk"] * [action.cut for action in actions],
        start=start,
        stop=start + np.array([action.days for action in actions]) * DAY,
        unit=np.arange(len(members)),
        stratum=pd.factorize(members["action"])[0],
        chance=HOLDOUT_FRACTION,
        reasons="",
        branch="",
    )
