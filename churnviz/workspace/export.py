"""The rows and columns of a run's exports."""

import re
from collections.abc import Sequence

import pandas as pd

from churnviz.data.sensitive_columns import is_age_column
from churnviz.data.timestamps import format_iso_date
from churnviz.workspace.horizons import list_horizon_columns
from churnviz.workspace.queries.value import get_value_measure
from churnviz.workspace.risk_sources import get_source_column
from churnviz.workspace.run import Run
from churnviz.workspace.suppression import SuppressionPolicy


def add_export_metadata(run: Run, table: pd.DataFrame) -> pd.DataFrame:
    """Add the columns of every export: `as_of`, `risk_means` and, if simulated, `data`."""
    run.require_approved()
    origin = run.manifest.describe_origin(run.risk_source)
    table = table.assign(
        as_of=format_iso_date(run.manifest.as_of),
        risk_means=f"chance that the client {run.manifest.rule.description}{origin}",
    )
    return table.assign(data="simulated") if run.manifest.about.simulated else table


def build_scores_export(run: Run) -> pd.DataFrame:
    """Return every scored client in descending order of risk, with suppression reasons."""
    risk_columns = ", ".join(get_source_column("risk", model.name) for model in run.manifest.models)
    horizons = list_horizon_columns(run.sql("FROM scores LIMIT 0").columns)
    value = get_value_measure(run)
    table = run.sql(f"""
        SELECT client_id, risk, {risk_columns}, segment, policy_impact, reasons,
               NULL AS do_not_contact, probably_gone, {value.sql} AS annual_margin,
               {value.is_assumed} OR annual_value IS NULL AS is_margin_assumed,
               {", ".join([*horizons, "node"])}
        FROM scores ORDER BY risk DESC, node""")
    table = SuppressionPolicy.from_run(run).mark_clients(add_export_metadata(run, table))
    return table.drop(columns="node")


def list_attribute_columns(run: Run) -> list[str]:
    """Return the columns of the clients table that an export can include, such as phone."""
    if not run.has("client_attributes"):
        return []
    columns = run.sql("FROM client_attributes LIMIT 0").columns
    return [name for name in columns if name not in ("node", "do_not_contact")]


def quote_identifier(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'


def build_contact_list(
    run: Run, table: pd.DataFrame, policy: SuppressionPolicy, extra_columns: Sequence[str] = ()
) -> pd.DataFrame:
    """Return `table` for a CRM, without `node` and the clients that `policy` suppresses."""
    table = table[policy.get_node_reasons(table["node"]).isna().to_numpy()]
    if "reasons" in table:
        table = table.assign(reasons=_remove_age_reasons(table["reasons"]))
    columns = [name for name in extra_columns if name in list_attribute_columns(run)]
    if columns:
        attributes = run.sql(
            f"SELECT node, {', '.join(map(quote_identifier, columns))} FROM client_attributes"
        )
        table = table.merge(attributes, on="node", how="left", suffixes=("", " (clients table)"))
    return add_export_metadata(run, table.drop(columns="node"))


def _remove_age_reasons(reasons: pd.Series) -> pd.Series:
    """Remove each "Age is 30", which format 1 runs and their campaigns store."""
    texts = reasons.astype("str")
    subjects = texts.str.findall(r"(?:^| \| )([^|]+?) is ").explode().dropna().unique()
    for subject in filter(is_age_column, subjects):
        pattern = rf" \| {re.escape(subject)} is [^|]*[^| ]"
        reasons = texts = (" | " + texts).str.replace(pattern, "", regex=True).str[3:]
    return reasons
