"""Make a large workspace for timing readers, by replicating the default run of a small one.

    python -m benchmarks.replicate SOURCE TARGET [--clients 2000000] [--events 70000000]

Each copy has its own nodes, ids and communities, and no edge to another copy. Risks, values and
embeddings are jittered, so that ties do not help a sort. Events are sampled, and the documents keep
the source's counts: the result measures time and memory, and its figures mean nothing.
"""

import argparse
import math
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from churnviz.causal.shocks.panel import MAX_SAMPLED_CHURNERS
from churnviz.retention.campaigns import records
from churnviz.workspace.runs import open_run, stage_run

NODE_COLUMNS = ("node", "contact", "source", "target")
COMMUNITY_COLUMNS = ("community", "low", "high")
VALUE_COLUMNS = ("annual_value", "assets", "spend_year")
UNREPLICATED_TABLES = ("inputs", "products", "shocks")
"""`inputs` is a sample of a fixed size."""
CAMPAIGN_SIZE = 20_000


@dataclass(frozen=True)
class Replicator:
    copy_count: int
    node_count: int
    """Of the source."""
    risk_exponents: np.ndarray
    value_factors: np.ndarray
    """By new node, so that a client has the same jitter in every table."""

    def copy_rows(self, table, rows, copy):
        """Return `rows` of `table`, each converted to its entry of `copy`."""
        table, random = table.take(rows), np.random.default_rng(int(copy[0]))
        node = (
            table["node"].to_numpy() + copy * self.node_count
            if "node" in table.schema.names
            else None
        )
        for index, field in enumerate(table.schema):
            name, column = field.name, table.column(index)
            if name in NODE_COLUMNS:
                column = column.to_numpy() + copy * self.node_count
            elif name in COMMUNITY_COLUMNS:  # They stay in descending order of size.
                values = column.to_numpy()
                column = np.where(values < 0, values, values * self.copy_count + copy)
            elif name in ("id", "client_id"):
                column = append_copy_number(column, copy)
            elif name.startswith(("risk", "previous_risk")):
                column = pc.power(column, self.risk_exponents[node])
            elif name in VALUE_COLUMNS:
                column = pc.multiply(column, self.value_factors[node])
            elif name == "vector":
                values = column.combine_chunks().flatten().to_numpy()
                values = values + (random.random(len(values), np.float32) - 0.5) / 50
                column = pa.FixedSizeListArray.from_arrays(values, field.type.list_size)
            else:
                continue
            table = table.set_column(index, field, pc.cast(column, field.type))
        return table

    def write_table(self, table, path, event_step):
        """Keep the order of `table`: by time, or by node within each run of ascending nodes."""
        if event_step:
            table = table.take(np.arange(0, len(table), event_step))
        row_count = len(table) * self.copy_count
        # As in a build.
        group_size = 131_072 if event_step or path.stem == "ties" else max(4_096, row_count // 256)
        starts = [0]
        if path.stem in ("ties", "embeddings", "contributions"):
            starts += list(np.flatnonzero(np.diff(table["node"]) < 0) + 1)
        repeated = [n for n in table.schema.names if n not in (*NODE_COLUMNS, *VALUE_COLUMNS)]
        encoded = [n for n in repeated if not pa.types.is_floating(table.schema.field(n).type)]
        with parquet.ParquetWriter(path, table.schema, use_dictionary=encoded) as writer:
            for start, stop in zip(starts, [*starts[1:], len(table)], strict=True):
                total = (stop - start) * self.copy_count
                for first in range(0, total, group_size):
                    indices = np.arange(first, min(first + group_size, total))
                    if event_step or path.stem == "communities":
                        rows, copy = np.divmod(indices, self.copy_count)
                    else:
                        copy, rows = np.divmod(indices, stop - start)
                    writer.write_table(self.copy_rows(table, start + rows, copy))


def append_copy_number(ids, copy):
    text_type = pa.large_string()
    return pc.binary_join_element_wise(
        pc.cast(ids, text_type), pc.cast(copy, text_type), pa.scalar("-", text_type)
    )


def sample_policy_periods(table, copy_count):
    """A build stores a sample with at most `MAX_SAMPLED_CHURNERS` churners."""
    churner_count = pc.sum(table["left"]).as_py() * copy_count
    return table.take(np.arange(0, len(table), math.ceil(churner_count / MAX_SAMPLED_CHURNERS)))


def replicate_campaigns(source, target, copy_count):
    with records.open_repository(target.workspace) as repository:
        for campaign in records.list_campaigns(source.workspace, dataset_id=source.dataset_id):
            members = records.load_members(source.workspace, campaign)
            count = min(math.ceil(CAMPAIGN_SIZE / len(members)), copy_count)
            copy = np.arange(count).repeat(len(members))
            members = pd.concat([members] * count, ignore_index=True)
            members["client_id"] = append_copy_number(
                pa.array(members["client_id"]), copy
            ).to_pandas()
            members["unit"] = members["unit"].astype(int) * count + copy
            fields = {
                n: getattr(campaign, n) for n in ("name", "origin", "source", "scenario", "actions")
            }
            repository.add_campaign(
                records.Campaign.from_run(target, members, **fields), members, None
            )


def replicate_workspace(source_workspace, target_workspace, client_count, event_count):
    """Return the new run. It has at least `client_count` scored clients."""
    source = open_run(source_workspace)

    def count_rows(table):
        return int(source.sql(f'SELECT count(*) FROM "{table}"').iloc[0, 0])

    copy_count, node_count = math.ceil(client_count / count_rows("scores")), count_rows("nodes")
    noise = np.random.default_rng(0).normal(0, 0.03, (2, copy_count * node_count))
    replicator = Replicator(copy_count, node_count, *np.exp(noise))
    event_tables = [schema.view_name for schema in source.event_schemas if not schema.is_snapshot]
    event_step = math.ceil(sum(map(count_rows, event_tables)) * copy_count / event_count)
    with stage_run(target_workspace) as directory:
        shutil.copytree(source.directory, directory, dirs_exist_ok=True)
        for path in [*directory.glob("*.parquet"), *directory.glob("data/*.parquet")]:
            if path.stem not in UNREPLICATED_TABLES:
                step = event_step if path.stem in event_tables else None
                table = parquet.read_table(path).combine_chunks()
                if path.stem == "policy_periods":
                    table = sample_policy_periods(table, copy_count)
                replicator.write_table(table, path, step)
        about = replace(source.manifest.about, name="Replicated", source=None)
        fields = {"id": directory.name, "trained_in": directory.name, "about": about}
        source.manifest.model_copy(update=fields).save(directory)
    target = open_run(target_workspace, directory.name)
    replicate_campaigns(source, target, copy_count)
    return target


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--clients", type=int, default=2_000_000, help="to score, at least")
    parser.add_argument("--events", type=int, default=70_000_000, help="at most")
    options = parser.parse_args()
    replicate_workspace(options.source, options.target, options.clients, options.events)
