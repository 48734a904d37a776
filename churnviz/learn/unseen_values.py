"""Reports the category values of new data that a run's models were not trained on."""

from collections.abc import Iterator
from contextlib import suppress

import pandas as pd

from churnviz.data.dataset import Dataset
from churnviz.data.feed.report import FeedFinding
from churnviz.data.ingest.report import quote_value
from churnviz.errors import DamagedRunError
from churnviz.features.spec import PRODUCT_SLOT_COUNT, FeatureSpec
from churnviz.formatting import format_quantity
from churnviz.workspace.export import quote_identifier
from churnviz.workspace.run import Run
from churnviz.workspace.runs import list_runs

_MAX_EXAMPLE_COUNT = 5


def find_unseen_values(data: Dataset, spec: FeatureSpec, parent: Run) -> Iterator[FeedFinding]:
    """Yield a finding for each category in `spec` with values that the training data lacks.

    If the run that trained the models of `parent` was removed, the data of `parent` is used.
    """
    directory = list_runs(parent.workspace).get(parent.manifest.trained_in, parent.directory)
    with suppress(DamagedRunError):  # Scoring needs only the models, not the training data.
        yield from _compare_values(data, spec, Run(directory))


def _compare_values(data: Dataset, spec: FeatureSpec, trained: Run) -> Iterator[FeedFinding]:
    def read_values(view: str, column: str) -> pd.Series:
        return trained.sql(f"SELECT DISTINCT {quote_identifier(column)} FROM {view}").iloc[:, 0]

    columns = [
        ("clients", name, data.attributes[name], read_values("attributes", name))
        for name in spec.levels
        if name in data.attributes
    ]
    categories = {table.name: table.levels for table in spec.events}
    for schema, rows in data.events.items():
        columns += [
            (schema.name, name, rows[name], read_values(quote_identifier(schema.view_name), name))
            for name in categories.get(schema.name, ())
        ]
    if spec.link_kinds:
        known_kinds = pd.Series(trained.manifest.about.link_kinds)
        columns.append(("links", "kind", pd.Series(data.metadata.link_kinds), known_kinds))
    product_ids = read_values("products", "id")
    # In a large catalogue new products are normal, and the models identify only the most used.
    if spec.products and len(product_ids) <= 4 * PRODUCT_SLOT_COUNT:
        columns.append(("transactions", "product_id", data.products["id"], product_ids))

    for table, column, values, known_values in columns:
        counts = values.value_counts()
        if len(unseen := counts.index[~counts.index.isin(known_values)]):
            examples = ", ".join(map(quote_value, unseen[:_MAX_EXAMPLE_COUNT]))
            yield FeedFinding(
                table=table,
                kind="unseen_values",
                column=column,
                message=f"In {table}, '{column}' has {format_quantity(len(unseen), 'value')} that "
                f"the models never saw: {examples}{', ...' * (len(unseen) > _MAX_EXAMPLE_COUNT)}. "
                "A new build learns from them.",
                is_break=False,
            )
