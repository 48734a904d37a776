"""Read client id, assignment and outcome files from a CRM with the data set's table reader."""

from pathlib import Path

import pandas as pd

from churnviz.data.ingest.standalone_file import read_standalone_file
from churnviz.data.ingest.times import VALID_DATE_RANGE
from churnviz.data.input_tables import ColumnKind
from churnviz.data.settings import FileMapping
from churnviz.data.sources.discovery import WORKBOOK_SUFFIXES
from churnviz.errors import InputError
from churnviz.retention.campaigns.imports import import_campaign, import_outcomes
from churnviz.retention.campaigns.records import Campaign, load_members
from churnviz.workspace.run import Run
from churnviz.workspace.runs import read_default_run
from churnviz.workspace.suppression import read_node_ids
from churnviz.workspace.table_files import unescape_ids

InputFile = Path | tuple[str, bytes]
"""A path, or an upload's name and content."""

_ASSIGNMENT_COLUMNS: dict[str, ColumnKind] = {
    "client_id": "id",
    "time": "time",
    "action": "text",
    "cost": "number",
    "community": "id",
}
_OUTCOME_COLUMNS: dict[str, ColumnKind] = {
    "client_id": "id",
    "reached": "flag",
    "accepted": "flag",
    "do_not_contact": "flag",
    "outcome": "text",
    "agent": "text",
    "contacted_at": "time",
    "note": "text",
    "cost": "number",
}


def read_client_ids(file: InputFile, run: Run) -> frozenset[str]:
    rows = read_standalone_file(file, {"client_id": "id"}, ["client_id"])
    rows = _unescape_client_ids(rows, file, read_node_ids(run))
    return frozenset(rows["client_id"].tolist())


def import_campaign_file(
    run: Run, name: str, file: InputFile, actor: str | None = None, day_first: bool | None = None
) -> Campaign:
    rows = read_standalone_file(
        file, _ASSIGNMENT_COLUMNS, ["client_id", "time", "action"], FileMapping(day_first=day_first)
    )
    if len(invalid_rows := rows["row"][~rows["time"].between(*VALID_DATE_RANGE)]):
        raise InputError(
            f"{_get_file_name(file)}, row {invalid_rows.iloc[0]}: the time is not a valid date. "
            "Every client needs one, and the hold-out's is the day on which they would have been "
            "contacted."
        )
    rows = _unescape_client_ids(rows, file, read_node_ids(run))
    return import_campaign(run, name, rows, _get_file_name(file), actor)


def import_outcomes_file(
    workspace: Path,
    campaign: Campaign,
    file: InputFile,
    actor: str | None = None,
    day_first: bool | None = None,
) -> str:
    mapping = FileMapping(day_first=day_first)
    rows = read_standalone_file(file, _OUTCOME_COLUMNS, ["client_id"], mapping)
    if "contacted_at" in rows:
        times = rows["contacted_at"]
        rows["contacted_at"] = times.astype(float).where(times.between(*VALID_DATE_RANGE))
    # The "flag" type parses a blank as false, but here a blank means unknown.
    raw_rows = read_standalone_file(
        file, _OUTCOME_COLUMNS | {"reached": "text", "accepted": "text"}, ["client_id"], mapping
    )
    for flag in rows.columns.intersection(["reached", "accepted"]):
        rows[flag] = rows[flag].astype(float).where(raw_rows[flag].notna())
    known_ids = load_members(workspace, campaign, ["client_id"])["client_id"]
    if "do_not_contact" in rows or "outcome" in rows:
        node_ids = read_default_run(workspace, campaign.dataset_id, read_node_ids)
        known_ids = pd.concat([known_ids, node_ids])
    rows = _unescape_client_ids(rows, file, known_ids)
    return import_outcomes(workspace, campaign, rows, _get_file_name(file), actor)


def _unescape_client_ids(rows: pd.DataFrame, file: InputFile, known_ids: pd.Series) -> pd.DataFrame:
    is_csv = not _get_file_name(file).lower().endswith((*WORKBOOK_SUFFIXES, ".parquet"))
    return rows.assign(client_id=unescape_ids(rows["client_id"], known_ids, is_csv))


def _get_file_name(file: InputFile) -> str:
    return file[0] if isinstance(file, tuple) else file.name
