"""Import an externally run campaign, and the outcomes of a campaign's offers."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from churnviz.data.id_redaction import IdRedactor
from churnviz.data.timestamps import DAY
from churnviz.errors import InputError
from churnviz.formatting import format_list, format_quantity
from churnviz.retention.campaigns import records
from churnviz.retention.campaigns.dispositions import interpret_outcomes
from churnviz.retention.campaigns.records import Campaign
from churnviz.retention.planning.scenario import CONTROL_ACTION, to_action_key
from churnviz.retention.presets import BEST
from churnviz.workspace.assignments import ATTEMPT_TYPES
from churnviz.workspace.client_ids import is_member
from churnviz.workspace.erasure.erased_ids import read_dataset_erasures
from churnviz.workspace.run import Run
from churnviz.workspace.runs import read_default_run
from churnviz.workspace.suppression import COOLDOWN_DAYS, read_node_ids

MAX_ACTION_COUNT = 30
_MAX_LISTED_LABELS = 30
OUTCOME_COLUMNS = ["reached", "accepted", "cost", "outcome", "contacted_at", "note"]
"""A row with none of these is no attempt, such as an unworked row of an exported list."""
_CONTROL_KEY = re.compile(
    r"(global_|universal_)?(control|ctrl|cg|h[eo]ld_?(out|back)|kontroll?e?)_?(group|gruppe|arm|cell)?(_?\d+|_[a-z])?"
)
_UNTREATED_KEY = re.compile(
    r"none|nothing|untreated|bau|baseline|(no|not)_?(action|contact|offer|treat)(ed|ment)?|(.+_)?(control|hold_?out)(_.+)?"
)


def import_campaign(
    run: Run, name: str, rows: pd.DataFrame, source: str, actor: str | None = None
) -> Campaign:
    """Store `rows` (`client_id`, `time`, `action`; optional `cost`, `community`) as a campaign."""
    rows = rows.reindex(columns=["client_id", "time", "action", "cost", "community"])
    rows, erased_count = _drop_erased_rows(run.workspace, run.dataset_id, rows)
    _validate_costs(rows, source)
    keys, names = _resolve_actions(rows["action"], source)
    clients = _deduplicate_clients(
        rows.assign(action=keys, cost=rows["cost"].astype(float)), source
    )
    treated = clients["action"] != CONTROL_ACTION
    if not is_member(clients["client_id"], run.sql("SELECT id FROM nodes")["id"]).any():
        raise InputError(
            f"{source}: no client_id, such as '{clients['client_id'].iloc[0]}', is in the data "
            f"'{run.manifest.about.name}'. Choose a run of the data that the campaign belongs to."
        )
    unit = _assign_units(clients, treated, source)
    stratum, notes = _stratify_by_wave(clients["time"], treated, unit)
    if len(control_labels := rows["action"][keys == CONTROL_ACTION].unique()) > 1:
        notes.append(f"{format_list([repr(label) for label in control_labels])} are one hold-out.")
    if duplicate_count := len(rows) - len(clients):
        notes.append(
            f"{format_quantity(duplicate_count, 'row')} repeated a client, who counts once, from "
            "the first date, with the sum of the costs."
        )
    if erased_count:
        notes.append(f"Left out {format_quantity(erased_count, 'row')} of erased clients.")
    days = clients["action"].map({action.key: action.days for action in BEST.actions})
    days = days.fillna(run.manifest.rule.days).astype("int64")
    members = pd.DataFrame(
        {
            "client_id": clients["client_id"],
            "action": clients["action"].where(treated, ""),
            "cost": clients["cost"],
            "treated": treated,
            "start": clients["time"],
            # The holdout's period is that of the longest action.
            "stop": clients["time"] + days.where(treated, days[treated].max()) * DAY,
            "unit": unit,
            "stratum": stratum,
            "chance": (~treated).groupby(stratum).transform("mean"),
        }
    ).assign(risk=np.nan, saved=np.nan, annual_value=np.nan, reasons="", branch="")
    with records.open_repository(run.workspace) as repository:
        campaign = Campaign.from_run(
            run,
            members,
            name=repository.validate_new_name(name),
            origin="imported",
            source=f"the file {source}",
            scenario=BEST.with_currency(run.manifest.currency),
            actions=tuple(names.items()),
            cooldown_days=COOLDOWN_DAYS,
            notes=tuple(notes),
        )
        repository.add_campaign(campaign, members, actor)
    return campaign


def import_outcomes(
    workspace: Path, campaign: Campaign, rows: pd.DataFrame, source: str, actor: str | None = None
) -> str:
    """Add `OUTCOME_COLUMNS`, `agent` or `do_not_contact` by `client_id`; return a summary.

    `summarize_attempts` combines them with earlier imports. The arms never change. An opt-out is
    recorded for any client, and a false `do_not_contact` revokes none.
    """
    has_consent, ignored_columns = "do_not_contact" in rows, rows.attrs.get("ignored_columns", [])
    ignored_text = f"ignored the columns {_quote_labels(ignored_columns)}"
    rows = rows.reindex(columns=[*ATTEMPT_TYPES, "do_not_contact"]).astype(ATTEMPT_TYPES)
    rows, erased_count = _drop_erased_rows(workspace, campaign.dataset_id, rows)
    erased_text = f"left out {format_quantity(erased_count, 'row')} of erased clients"
    if erased_count and rows.empty:
        return f"nothing from {source}; {erased_text}"
    meanings = interpret_outcomes(rows["outcome"])
    opt_out_mask = rows.pop("do_not_contact").eq(True) | meanings["do_not_contact"]
    opted_out_ids = rows["client_id"][opt_out_mask].drop_duplicates()
    unknown_labels = rows["outcome"][meanings["is_unknown"]].unique().tolist()
    rows = rows.fillna(meanings[["reached", "accepted"]]).dropna(how="all", subset=OUTCOME_COLUMNS)
    if rows.empty and not has_consent:
        raise InputError(
            f"{source} needs values in a column outcome, reached, accepted, cost or do_not_contact"
            + (f"; {ignored_text}." if ignored_columns else ".")
        )
    _validate_costs(rows, source)
    members = records.load_members(workspace, campaign, ["client_id", "treated"])
    member_mask = is_member(rows["client_id"], members["client_id"])
    unknown_ids = opted_out_ids
    if len(opted_out_ids):
        known_ids = read_default_run(workspace, campaign.dataset_id, read_node_ids)
        unknown_ids = opted_out_ids[~is_member(opted_out_ids, known_ids)]
    if not member_mask.any() and len(unknown_ids) == len(opted_out_ids):
        if len(unknown_ids):
            raise InputError(
                f"{source}: no client_id with do_not_contact, such as '{unknown_ids.iloc[0]}', is "
                "in the data. Check that it holds client ids, with any leading zeros."
            )
        if len(rows):
            raise InputError(f"{source}: no client_id is in the campaign '{campaign.name}'.")
    table = _merge_undated_attempts(rows[member_mask])
    client_count = table["client_id"].nunique()
    additions = [format_quantity(client_count, "client")] if client_count else []
    has_consent |= len(opted_out_ids) > 0
    additions += [format_quantity(len(opted_out_ids), "opt-out")] if has_consent else []
    summary = f"{' and '.join(additions)} from {source}"
    if nonmember_count := int((~member_mask).sum()):
        summary += (
            f"; set aside {format_quantity(nonmember_count, 'row')} of outcomes from outside the "
            "campaign"
        )
    if len(unknown_ids):
        summary += f"; opted out but not in the data: {format_quantity(len(unknown_ids), 'id')}"
    reached_ids = table["client_id"][table["reached"] == 1]
    if holdout_count := is_member(members["client_id"][~members["treated"]], reached_ids).sum():
        summary += f"; reached although held out: {format_quantity(int(holdout_count), 'client')}"
    if unknown_labels:
        summary += f"; kept as text only the unknown outcomes {_quote_labels(unknown_labels)}"
    if erased_count:
        summary += f"; {erased_text}"
    if ignored_columns:
        summary += f"; {ignored_text}"
    with records.open_repository(workspace) as repository:
        repository.add_outcomes(campaign, table, opted_out_ids, actor, summary)
    return summary


def _drop_erased_rows(
    workspace: Path, dataset_id: str, rows: pd.DataFrame
) -> tuple[pd.DataFrame, int]:
    """Return `rows` without those of erased clients, and the count of the latter."""
    if not (erased_ids := read_dataset_erasures(workspace, dataset_id)):
        return rows, 0
    ids = erased_ids.select(rows["client_id"].dropna().unique().tolist())
    is_erased = rows["client_id"].isin(ids)
    kept = rows[~is_erased].reset_index(drop=True)
    others = IdRedactor(ids).redact_frame(kept.drop(columns="client_id"))
    return kept.assign(**dict(others)), int(is_erased.sum())


def _merge_undated_attempts(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the dated attempts, and one row for each client's undated ones."""
    rows = rows.assign(reached=rows["reached"].mask(rows["accepted"] == 1, 1), attempt_count=1.0)
    is_dated = rows["contacted_at"].notna()
    ranked = rows[~is_dated].sort_values(["accepted", "reached"], na_position="first")
    groups = ranked.groupby("client_id")
    merged = groups.last().assign(
        reached=groups["reached"].max(),
        cost=groups["cost"].sum(min_count=1),
        attempt_count=groups["attempt_count"].sum(),
    )
    return pd.concat([rows[is_dated], merged.reset_index()], ignore_index=True)


def _quote_labels(labels: list[str]) -> str:
    return ", ".join(map(repr, labels[:_MAX_LISTED_LABELS])) + ", …" * (
        len(labels) > _MAX_LISTED_LABELS
    )


def _validate_costs(rows: pd.DataFrame, source: str) -> None:
    if len(invalid_ids := rows["client_id"][rows["cost"] < 0]):
        raise InputError(f"{source}: the cost for client '{invalid_ids.iloc[0]}' is negative.")


def _resolve_actions(labels: pd.Series, source: str) -> tuple[pd.Series, dict[str, str]]:
    """Return each row's action key and each key's name, matching default actions by either."""
    default_actions = {
        to_action_key(label): action
        for action in BEST.actions
        for label in (action.key, action.name)
    }
    keys: dict[str, str] = {}
    names: dict[str, str] = {}
    for label in labels.unique():
        action = default_actions.get(to_action_key(label))
        keys[label] = action.key if action else to_action_key(label) or label
        if _CONTROL_KEY.fullmatch(keys[label]):
            keys[label] = CONTROL_ACTION
        elif _UNTREATED_KEY.fullmatch(keys[label]):
            raise InputError(
                f"{source}: the action '{label}' may be a treatment or a hold-out. Rename it to "
                f"'{CONTROL_ACTION}' if those clients were held out at random, remove their rows "
                "if they were left out for another reason, or name what they were offered."
            )
        names.setdefault(keys[label], action.name if action else label)
    if names.pop(CONTROL_ACTION, None) is None:
        examples = ", ".join(f"'{label}'" for label in list(keys)[:5]) or "no rows"
        raise InputError(
            f"{source}: no row has the action '{CONTROL_ACTION}', so there is no hold-out to "
            f"compare with. The column action has {examples}."
        )
    if not 0 < len(names) <= MAX_ACTION_COUNT:
        raise InputError(
            f"{source}: the column action must name 1 to {MAX_ACTION_COUNT} actions besides "
            f"'{CONTROL_ACTION}', and it names {len(names):,}."
        )
    return labels.map(keys), names


def _deduplicate_clients(rows: pd.DataFrame, source: str) -> pd.DataFrame:
    rows = rows.sort_values(["client_id", "time"], ignore_index=True)
    arms = rows.drop_duplicates(["client_id", "action"])
    if len(conflicts := arms["client_id"][arms["client_id"].duplicated()]):
        first, second = arms["action"][arms["client_id"] == conflicts.iloc[0]].iloc[:2]
        raise InputError(
            f"{source}: client '{conflicts.iloc[0]}' has both '{first}' and '{second}'. A client "
            "belongs to one arm, so import each wave as a campaign of its own."
        )
    cost = rows.groupby("client_id", sort=False)["cost"].sum(min_count=1).to_numpy()
    return arms.reset_index(drop=True).assign(cost=cost)


def _assign_units(clients: pd.DataFrame, treated: pd.Series, source: str) -> np.ndarray:
    """Return each client's randomisation unit: their `community` if given, else their own."""
    group = pd.factorize(clients["community"])[0]
    if len(mixed_groups := np.intersect1d(group[treated & (group >= 0)], group[~treated])):
        name = clients["community"][group == mixed_groups[0]].iloc[0]
        raise InputError(
            f"{source}: community '{name}' has clients in both arms. That column is for groups "
            "that were held out whole; remove it if clients were drawn one by one."
        )
    return pd.factorize(np.where(group >= 0, -1 - group, np.arange(len(group))))[0]


def _stratify_by_wave(
    time: pd.Series, treated: pd.Series, unit: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Stratify by day or month if the holdout fraction varies, since time would confound it."""
    first_rows = np.unique(unit, return_index=True)[1]
    for period in ("D", "M"):
        wave = np.unique(
            time.to_numpy("datetime64[s]")[first_rows].astype(f"datetime64[{period}]"),
            return_inverse=True,
        )[1]
        size, treated_count = np.bincount(wave), np.bincount(wave, treated.to_numpy()[first_rows])
        if len(size) > 1 and np.minimum(treated_count, size - treated_count).min() >= 2:
            fraction = treated_count.sum() / size.sum()
            chi_squared = np.sum(
                (treated_count - size * fraction) ** 2 / (size * fraction * (1 - fraction))
            )
            if chdtrc(len(size) - 1, chi_squared) < 0.001:
                note = (
                    "The hold-out's share differs by date, so each wave is compared with its own."
                )
                return wave[unit], [note]
    return np.zeros(len(unit), dtype=np.int64), []
