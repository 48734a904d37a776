"""Contact suppression. Every list, count, plan and export uses `SuppressionPolicy`."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from churnviz.data.timestamps import DAY, NEVER
from churnviz.errors import DamagedRunError, InputError, QuarantinedRunError
from churnviz.workspace.assignments import get_campaign_revision, read_assignments
from churnviz.workspace.caching import shared_cache
from churnviz.workspace.client_ids import is_member
from churnviz.workspace.integrity import read_run_table
from churnviz.workspace.opt_outs import get_consent_revision, get_opted_out_ids
from churnviz.workspace.run import Run
from churnviz.workspace.runs import read_default_run

COOLDOWN_DAYS = 90

REASON_LABELS = {
    "opted_out": "Do not contact",
    "live_holdout": "In a live hold-out",
    "live_campaign": "In a live campaign",
    "cooling_down": "Cooling down",
    "suppression_list": "On the suppression list",
    "gone": "Already gone",
}
"""The values of `suppression_reason` in order of precedence, with their display labels."""
REASON_DTYPE = pd.CategoricalDtype(list(REASON_LABELS))


@dataclass(frozen=True)
class SuppressionPolicy:
    """Maps each client of a data set to the first reason that forbids a contact, or to null.

    It is evaluated at the date of the data set's default run, whichever run is displayed. An
    instance is a snapshot and a cache key: `from_run` returns an unequal one after any change to
    consent, campaigns or the latest run.
    """

    run: Run = field(compare=False)
    latest_run: Run = field(compare=False)
    revision: Hashable
    start: int
    stop: int = NEVER
    """The contact takes effect in [start, stop). Campaigns that overlap this period are live."""
    cooldown_days: int = COOLDOWN_DAYS
    campaign_id: str | None = None
    """The campaign that makes the contact. Its own assignments suppress nobody."""
    suppression_list: frozenset[str] = frozenset()
    include_probably_gone: bool = False

    @classmethod
    def from_run(
        cls,
        run: Run,
        *,
        start: int = 0,
        stop: int = NEVER,
        cooldown_days: int = COOLDOWN_DAYS,
        campaign_id: str | None = None,
        suppression_list: frozenset[str] = frozenset(),
        include_probably_gone: bool = False,
    ) -> Self:
        """Read the workspace's current state. A period in the past becomes [today, NEVER)."""
        latest_run = _get_reference_run(run)
        revision = (
            run.directory,
            latest_run.directory,
            get_consent_revision(run.workspace),
            get_campaign_revision(run.workspace),
        )
        start = max(start, latest_run.manifest.as_of)
        return cls(
            run,
            latest_run,
            revision,
            start,
            stop if stop > start else NEVER,
            cooldown_days,
            campaign_id,
            suppression_list,
            include_probably_gone,
        )

    def get_reasons(self, client_ids: pd.Series, is_active: pd.Series | None = None) -> pd.Series:
        """Return a `REASON_DTYPE` series with the index of `client_ids`.

        `is_active` marks the current clients, for example according to a stream. It is ignored if
        the data set has a later run than `run`.
        """
        masks = {
            reason: is_member(client_ids, ids) for reason, ids in _load_client_ids(self).items()
        }
        if is_active is None or self.run.directory != self.latest_run.directory:
            is_active = is_member(client_ids, _load_scores(self.latest_run.directory)["client_id"])
        masks["gone"] |= ~is_active
        codes = np.select([masks[reason] for reason in REASON_LABELS], range(len(masks)), -1)
        return pd.Series(pd.Categorical.from_codes(codes, dtype=REASON_DTYPE), client_ids.index)

    def get_node_reasons(self, nodes: Sequence[int] | np.ndarray | pd.Series) -> pd.Series:
        """Return `get_reasons` for `nodes` of `run` by array lookup, with a RangeIndex."""
        return pd.Series(_compute_node_reasons(self).array.take(np.asarray(nodes, np.int64)))

    def mark_clients(self, table: pd.DataFrame, is_active: pd.Series | None = None) -> pd.DataFrame:
        """Add `suppression_reason` by `node`, or else by `client_id`.

        A `do_not_contact` column is overwritten with the current consent.
        """
        if "node" in table:
            reasons = self.get_node_reasons(table["node"]).set_axis(table.index)
        else:
            reasons = self.get_reasons(table["client_id"], is_active)
        if "do_not_contact" in table:
            table = table.assign(do_not_contact=reasons == "opted_out")
        return table.assign(suppression_reason=reasons.astype("str"))

    def validate_suppression_list(self) -> None:
        """Raise InputError if `suppression_list` has ids and none of them is in the data."""
        listed_ids = _load_client_ids(self)["suppression_list"]
        is_known = (
            is_member(listed_ids, read_node_ids(r)).any() for r in (self.run, self.latest_run)
        )
        if len(listed_ids) and not any(is_known):
            raise InputError(
                f"No id on the suppression list, such as '{listed_ids.min()}', is a client in the "
                "data. Check that it holds client ids, with any leading zeros."
            )


@dataclass(frozen=True)
class ContactCounts:
    contactable: int
    suppressed: dict[str, int]
    """By reason label, in order of precedence."""

    @classmethod
    def from_reasons(cls, reasons: pd.Series) -> Self:
        counts = reasons.value_counts()
        suppressed = {label: int(counts.get(reason, 0)) for reason, label in REASON_LABELS.items()}
        return cls(len(reasons) - sum(suppressed.values()), suppressed)

    @property
    def assigned_count(self) -> int:
        """The number of clients whom a live or recent campaign suppresses."""
        reasons = ("live_holdout", "live_campaign", "cooling_down")
        return sum(self.suppressed.get(REASON_LABELS[reason], 0) for reason in reasons)

    def describe_suppressed(self) -> str:
        """Return text such as "do not contact: 3; cooling down: 12", or "" for no suppression."""
        return "; ".join(
            f"{label.lower()}: {count:,}" for label, count in self.suppressed.items() if count
        )


def read_node_ids(run: Run) -> pd.Series:
    """Return every id in the run's data, in node order."""
    return read_run_table(run.directory, "data/nodes", columns=["id"]).to_pandas()["id"]


def _get_reference_run(run: Run) -> Run:
    """Return the data set's default run, or `run` if it has none."""

    def require_scores(candidate: Run) -> Run:
        if candidate.directory == run.directory:
            return run
        _load_scores(candidate.directory)
        return candidate

    with suppress(DamagedRunError, QuarantinedRunError):
        return read_default_run(run.workspace, run.dataset_id, require_scores)
    return run


@shared_cache(8)
def _compute_node_reasons(policy: SuppressionPolicy) -> pd.Series:
    client_ids = read_node_ids(policy.run)
    # For the latest run, matching node numbers replaces the much slower matching of ids.
    is_scored = np.isin(client_ids.index, _load_scores(policy.run.directory)["node"])
    return policy.get_reasons(client_ids, pd.Series(is_scored))


@shared_cache(8)
def _load_client_ids(policy: SuppressionPolicy) -> dict[str, pd.Series]:
    """Return the ids for each reason. `gone` has only scored clients with `probably_gone`."""
    start, cooldown = policy.start, policy.cooldown_days * DAY
    assignments = read_assignments(policy.latest_run, live_after=start - cooldown)
    assignments = assignments[assignments["campaign_id"] != policy.campaign_id]
    client_ids, is_treated = assignments["client_id"], assignments["treated"]
    is_live = (assignments["start"] < policy.stop) & (assignments["live_until"] > start)
    # The cooldown also covers scheduled contacts, unless the policy is for a frozen campaign.
    cooldown_stop = start + (0 if policy.campaign_id else cooldown)
    is_recent = assignments["start"].between(start - cooldown, cooldown_stop, "neither")
    scores = _load_scores(policy.latest_run.directory)
    is_probably_gone = scores["probably_gone"].eq(True) & (not policy.include_probably_gone)
    return {
        "opted_out": get_opted_out_ids(policy.run),
        "live_holdout": client_ids[is_live & ~is_treated],
        "live_campaign": client_ids[is_live & is_treated],
        "cooling_down": client_ids[is_recent & is_treated & ~assignments["is_unreached"]],
        "suppression_list": pd.Series(list(policy.suppression_list), dtype="str"),
        "gone": scores["client_id"][is_probably_gone],
    }


@shared_cache(2)
def _load_scores(run_directory: Path) -> pd.DataFrame:
    columns = ["node", "client_id", "probably_gone"]
    return read_run_table(run_directory, "scores", columns=columns).to_pandas()
