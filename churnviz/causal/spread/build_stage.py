"""The build's network stage."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from churnviz.causal.spread.analysis import analyse_periods, build_periods
from churnviz.causal.spread.paper_rates import compute_paper_rates
from churnviz.data.dataset import Dataset
from churnviz.data.spill import spill_to
from churnviz.data.splits import list_stored_cutoffs
from churnviz.features.matrix import FeatureMatrix
from churnviz.graph.communities import (
    count_community_edges,
    detect_communities,
    summarize_communities,
)
from churnviz.graph.edge_table import build_edge_table
from churnviz.graph.snapshot import ContactGraph, build_contact_graph
from churnviz.progress import ignore_progress
from churnviz.workspace.run import write_table
from churnviz.workspace.spread_settings import SpreadSettings


def analyse_network(directory: Path, seed: int, referral_pattern: str) -> None:
    """Write the `network` document and the edge and community tables to a staging directory.

    `referral_pattern` is the models', so that the communities are those of the scores.
    """
    data = FeatureMatrix(directory).data
    _write_edges(directory, data)
    _write_communities(directory, build_contact_graph(data, referral_pattern), seed)
    settings = SpreadSettings(seed=seed)
    periods = build_periods(data, settings)
    with spill_to(directory):
        analysis = analyse_periods(periods, settings, ignore_progress)
    analysis.copy_with(paper_rates=compute_paper_rates(periods)).write(directory)


def _write_edges(directory: Path, data: Dataset) -> None:
    """Write one cutoff at a time, since all of them together can exceed memory."""
    schema = pa.Schema.from_pandas(build_edge_table(data.before(data.start)))
    encoded = ["cutoff", "kind", "sent", "received"]
    with pq.ParquetWriter(directory / "ties.parquet", schema, use_dictionary=encoded) as writer:
        for cutoff in list_stored_cutoffs(data):
            table = pa.Table.from_pandas(build_edge_table(data.before(cutoff)), schema)
            writer.write_table(table, row_group_size=131_072)
            del table


def _write_communities(directory: Path, graph: ContactGraph, seed: int) -> None:
    communities = detect_communities(graph, seed=seed)
    write_table(directory, "communities", summarize_communities(graph, communities))
    write_table(directory, "community_links", count_community_edges(graph, communities))
