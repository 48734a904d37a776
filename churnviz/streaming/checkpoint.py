"""The stream's state at one timestamp, in memory-mapped files that open without loading."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import feather
from pydantic import BaseModel

from churnviz.data.dataset import Dataset
from churnviz.data.memory_map import open_array
from churnviz.data.ranges import expand_ranges, find_sorted_rows
from churnviz.data.tenure import convert_format_1_closures
from churnviz.features.temporal_graph import TemporalGraph
from churnviz.streaming.ensemble import TgnMemory
from churnviz.workspace.live_scores import NODES_FILE


class CheckpointMetadata(BaseModel):
    end: int
    parcel: int
    """The checkpoint holds the events before `end` of the journal batches up to this number."""
    has_amounts: bool
    first_step: int
    pasts: list[list[float]]
    """For each memory step, a checksum of the events that precede it."""
    logit_shift: float = 0.0
    """Moves the run's risks to the base rate that is forecast at `end`."""


class StreamCheckpoint:
    """The graph and the memory have one extra node with no events: the template for new nodes."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        document = (directory / "facts.json").read_bytes()
        self.metadata = CheckpointMetadata.model_validate_json(document)
        self.memory = TgnMemory(open_array(directory / "memory.npy"), self.metadata.first_step)
        self.nodes = self._map_table(NODES_FILE)
        self._attributes = self._map_table("attributes.arrow")
        self._sorted_ids, self._node_indices, self._attribute_starts, self.nodes_by_activity = (
            open_array(directory / f"{name}.npy")
            for name in ("ids", "numbers", "attribute_starts", "by_activity")
        )
        self.empty_dataset = Dataset.open(directory / "frame")
        """The products, the shocks and the rule, with no nodes or events."""
        self.graph = TemporalGraph.open(directory / "graph", self.empty_dataset.rule.calendar)
        if "closed_at" in self.nodes.column_names:
            dates = self.nodes.select(["closed_at", "closure_known_at"])
            self._closures = convert_format_1_closures(_to_dataframe(dates))
        else:
            self._closures = _to_dataframe(self._map_table("closures.arrow"))

    def _map_table(self, name: str) -> pa.Table:
        return feather.read_table(self.directory / name, memory_map=True)

    def get_column(self, name: str) -> np.ndarray:
        return self.nodes[name].chunk(0).to_numpy()

    def find_nodes(self, ids: list[str]) -> np.ndarray:
        """Return the node index of each of `ids`, or -1 if it is unknown."""
        known, encoded = self._sorted_ids, np.array([name.encode() for name in ids], bytes)
        # With a different dtype width, numpy would copy all the ids to compare them.
        indices = known.searchsorted(encoded.astype(known.dtype)) % len(known)
        return np.where(known[indices] == encoded, self._node_indices[indices], -1)

    def get_ids(self, nodes: np.ndarray) -> list[str]:
        return self.nodes["id"].take(nodes).to_pylist()

    def select_nodes(self, indices: np.ndarray) -> Dataset:
        """Return the nodes at `indices`, renumbered from 0, with no events."""
        rows, node = find_sorted_rows(self._closures["node"].to_numpy(), indices.astype(np.int32))
        closures = self._closures.take(rows).assign(node=node.astype(np.int32))
        rows, node = expand_ranges(*self._attribute_starts[[indices, indices + 1]])
        attributes = self._attributes.take(rows).set_column(0, "node", pa.array(node, pa.int32()))
        return replace(
            self.empty_dataset,
            nodes=_to_dataframe(self.nodes.select(list(self.empty_dataset.nodes)).take(indices)),
            closures=closures.reset_index(drop=True),
            attributes=_to_dataframe(attributes),
        )


def write_checkpoint(
    directory: Path,
    data: Dataset,
    graph: TemporalGraph,
    memory: TgnMemory,
    per_node: dict[str, np.ndarray],
    metadata: CheckpointMetadata,
) -> None:
    """Write and fsync a checkpoint. `per_node` holds `risk`, `start_risk` (NaN for nodes not at
    risk) and `last_active`."""
    graph.save(directory / "graph")
    per_node_tables = ("nodes", "closures", "attributes", "outside_scores", "consent")
    empty_tables = {name: getattr(data, name)[:0] for name in per_node_tables}
    empty_events = {schema: rows[:0] for schema, rows in data.events.items()}
    replace(data, events=empty_events, **empty_tables).save(directory / "frame")
    attributes = data.attributes.sort_values("node", kind="stable")
    for name, table in (
        (NODES_FILE, data.nodes.assign(**per_node)),
        ("attributes.arrow", attributes),
        ("closures.arrow", data.closures),
    ):
        columns = {str(column): _to_arrow(values) for column, values in table.items()}
        table = pa.table(columns).combine_chunks()
        feather.write_feather(table, directory / name, "uncompressed", chunksize=max(len(table), 1))
    ids = np.array([name.encode() for name in data.nodes["id"].tolist()], bytes)
    at_risk = np.flatnonzero(~np.isnan(per_node["risk"]))
    arrays = {
        "memory": np.ascontiguousarray(memory.rows),
        "numbers": (id_order := np.argsort(ids)),
        "ids": ids[id_order],
        "attribute_starts": np.searchsorted(attributes["node"], np.arange(len(ids) + 1)),
        "by_activity": at_risk[np.argsort(per_node["last_active"][at_risk], kind="stable")],
    }
    for name, array in arrays.items():
        np.save(directory / f"{name}.npy", array)
    (directory / "facts.json").write_text(metadata.model_dump_json(), "utf-8")
    # The journal deletes these events next, so the files must survive a power failure.
    for file in filter(Path.is_file, directory.rglob("*")):
        with file.open("rb+") as handle:
            os.fsync(handle.fileno())


def _to_arrow(values: pd.Series) -> pa.Array:
    # Keep NaN instead of null, so that the column can be mapped without a copy.
    return pa.array(values, from_pandas=not pd.api.types.is_float_dtype(values))


def _to_dataframe(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(use_threads=False)
