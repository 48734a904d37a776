"""The measures and categories of any event table, with blanks as NaN."""

import pandas as pd

from churnviz.data.dataset import Dataset
from churnviz.data.schema import LINKS, TableSchema


def decode_columns(data: Dataset, schema: TableSchema, rows: pd.DataFrame) -> pd.DataFrame:
    """Return the measures of `rows` as floats, and their categories and product by name."""
    columns = {name: rows[name] for name in (*schema.measures, *schema.categories)}
    if schema.amount:
        columns[schema.amount] = rows[schema.amount].mask(rows["filled"])
    if schema.counterpart == "product":
        columns["product_id"] = _decode_indices(rows["product"], data.products["id"].tolist())
    if schema == LINKS:
        columns["kind"] = _decode_indices(rows["kind"], data.metadata.link_kinds)
    return pd.DataFrame(columns, rows.index)


def _decode_indices(indices: pd.Series, names: list[str]) -> pd.Series:
    return pd.Series(
        pd.Categorical.from_codes(indices, pd.Index(names, dtype="str")), indices.index
    )
