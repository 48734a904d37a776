"""Features from the client attributes as of the cutoff."""

import numpy as np
import pandas as pd

from churnviz.data.dataset import Dataset
from churnviz.data.date_columns import is_date_column, to_float_seconds
from churnviz.data.timestamps import ALWAYS, DAY
from churnviz.errors import InputError
from churnviz.features import topics
from churnviz.features.block import FeatureBlock, divide_or_nan
from churnviz.features.row_aggregates import aggregate_measure, count_rows
from churnviz.features.spec import FeatureSpec
from churnviz.features.table_block import TableBlock
from churnviz.formatting import format_column_label


def build_attribute_features(view: Dataset, nodes: np.ndarray, spec: FeatureSpec) -> FeatureBlock:
    block = FeatureBlock()
    joined_at = view.nodes["joined_at"].to_numpy()[nodes]
    tenure = np.where(joined_at > ALWAYS, (view.end - joined_at) / DAY, np.nan)
    block.add_feature("tenure", "Days since joining", topics.TENURE, tenure)

    def add_feature(name: str, key: str, suffix: str, values: np.ndarray) -> None:
        label = format_column_label(name)
        block.add_feature(key, label + suffix, topics.ATTRIBUTE_PREFIX + label, values)

    names = spec.client_columns
    if missing := [name for name in names if name not in view.attributes]:
        raise InputError(
            f"The models were trained with the client column '{missing[0]}', which this "
            "data lacks. Add it to the clients table, or retrain with `churnviz build`."
        )
    rows, node_count = view.attributes, len(view.nodes)
    node = rows["node"].to_numpy()
    latest_rows = count_rows(node, [0], node_count)[1]
    latest = pd.DataFrame(
        {name: rows[name].array.take(latest_rows[nodes], allow_fill=True) for name in names}
    )
    for name in spec.numbers:
        if not pd.api.types.is_float_dtype(latest[name]) and latest[name].notna().any():
            raise InputError(
                f"The client column '{name}' held numbers when the models were trained, and now "
                "holds text. Correct it, or retrain with `churnviz build`."
            )
        add_feature(name, f"is:{name}", "", latest[name])
    if spec.dated:
        last_values, means = {}, {}
        for name in spec.dated:
            values = rows[name].to_numpy(np.float64, copy=True)
            values[latest_rows[latest_rows >= 0]] = np.nan
            earlier = aggregate_measure(node, values, 0, node_count)
            last_values[name] = earlier.last[nodes]
            means[name] = divide_or_nan(earlier.total[nodes], earlier.row_count[nodes])
        for key, suffix, previous in (
            ("step", ", change since the row before", last_values),
            ("drift", ", against its earlier mean", means),
        ):
            for name in spec.dated:
                add_feature(name, f"{key}:{name}", suffix, latest[name] - previous[name])
    for name, levels in spec.levels.items():
        for level in levels:
            add_feature(name, f"level:{name}={level}", f" is “{level}”", latest[name] == level)
    date_block = TableBlock(view, np.arange(len(nodes)), "")
    for name, is_scheduled in spec.dates.items():
        if not is_date_column(latest[name]):
            raise InputError(
                f"The client column '{name}' held dates when the models were trained, and now "
                "does not. Correct it, or retrain with `churnviz build`."
            )
        date_block.add_date(name, to_float_seconds(latest[name]), is_scheduled)
    return block.add_block(date_block)
