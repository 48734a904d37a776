"""Queries for the current communities, and for hubs ranked by their contacts' value at risk."""

import pandas as pd

from churnviz.graph.segments import SegmentThresholds
from churnviz.workspace.queries.value import ValueMeasure
from churnviz.workspace.risk_sources import SERVED
from churnviz.workspace.run import Run


def query_community_numbers(run: Run) -> pd.Series:
    """Return the number that users see, indexed by the stored `community`.

    Communities without a scored client get none, so the numbers run from 1 without gaps. They are
    the same under every risk source.
    """
    query = "SELECT DISTINCT community FROM scores WHERE community >= 0 ORDER BY community"
    communities = (run if run.risk_source == SERVED else run.with_risk(SERVED)).sql(query)
    return pd.Series(range(1, len(communities) + 1), communities["community"])


def summarize_communities(run: Run, value: ValueMeasure | None) -> pd.DataFrame:
    """Return the communities that contain a scored client, largest first."""
    communities = run.sql(
        f"""
        SELECT community, clients, risk, leavers, value_at_risk, internal_share
        FROM (
            SELECT community, count(*) AS clients, avg(risk) AS risk, sum(risk) AS leavers,
                   sum(risk * {_get_value_sql(value)}) AS value_at_risk
            FROM scores WHERE community >= 0 GROUP BY community
        ) JOIN communities USING (community)
        ORDER BY clients DESC, community"""
    )
    return communities.assign(number=communities["community"].map(query_community_numbers(run)))


def query_community_edges(run: Run, communities: pd.DataFrame) -> pd.DataFrame:
    """Return `low`, `high` and `ties` for the pairs among `communities`, strongest first."""
    return run.sql(
        """
        FROM community_links
        WHERE low IN (SELECT community FROM chosen) AND high IN (SELECT community FROM chosen)
        ORDER BY ties DESC, low, high""",
        chosen=communities[["community"]],
    )


def query_community_members(run: Run, community: int, value: ValueMeasure | None) -> pd.DataFrame:
    """Return the community's scored clients in descending order of risk."""
    return run.sql(
        f"""
        SELECT node, client_id, risk, segment, contacts,
               risk * {_get_value_sql(value)} AS value_at_risk, reasons
        FROM scores WHERE community = $community ORDER BY risk DESC, node""",
        community=community,
    )


def rank_hubs(run: Run, thresholds: SegmentThresholds, value: ValueMeasure | None) -> pd.DataFrame:
    """Return the hubs in descending order of their contacts' value at risk and expected
    churners."""
    return run.sql(
        f"""
        WITH hubs AS (FROM scores WHERE {thresholds.sql} = 'hub'),
        around AS (
            SELECT tied.node, sum(risk) AS leavers_around,
                   sum(risk * {_get_value_sql(value)}) AS value_around
            FROM (
                SELECT DISTINCT node, contact FROM ties
                WHERE cutoff = $today AND node IN (SELECT node FROM hubs)
            ) AS tied JOIN scores ON scores.node = contact
            GROUP BY tied.node
        )
        SELECT node, client_id, risk, contacts, coalesce(leavers_around, 0) AS leavers_around,
               value_around, reasons
        FROM hubs LEFT JOIN around USING (node)
        ORDER BY value_around DESC NULLS LAST, leavers_around DESC, node""",
        today=run.manifest.as_of,
    )


def _get_value_sql(value: ValueMeasure | None) -> str:
    return value.sql if value else "NULL::DOUBLE"
