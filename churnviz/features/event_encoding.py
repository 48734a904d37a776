"""Encodes the events of any declared table as vectors of one fixed width, by feature hashing.

Each table, measure and category value has a fixed pseudo-random direction. An event is the sum of
its directions, so the TGN's input width does not depend on the tables or their columns.
"""

import hashlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from churnviz.data.spill import map_chunks
from churnviz.features.block import apply_signed_log1p
from churnviz.features.table_spec import EventFeatureSpec

ENCODING_WIDTH = 24
_MEASURE_SCALE = 3
"""The divisor of a measure's signed logarithm. It equals that of amounts in a TGN message."""


def encode_events(
    rows: pd.DataFrame, spec: EventFeatureSpec | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct encodings, [encoding, ENCODING_WIDTH], and each row's index into them.

    If `spec` is None, the table is not a model input and every row is encoded as zeros.
    """
    index = np.zeros(len(rows), np.int64)
    if spec is None:
        return np.zeros((1, ENCODING_WIDTH), np.float32), index
    codes = {name: get_level_codes(rows[name], levels) for name, levels in spec.levels.items()}
    values = {name: rows[name].to_numpy() for name in spec.measures}
    for column in (*codes.values(), *values.values()):
        code, unique_values = pd.factorize(column, use_na_sentinel=False)
        index = pd.factorize(index * len(unique_values) + code)[0]
    example_rows = np.zeros(index.max(initial=-1) + 1, np.int64)
    example_rows[index] = np.arange(len(rows))

    vectors = np.tile(_hash_direction(spec.name), (len(example_rows), 1))
    for name, levels in spec.levels.items():
        directions = [_hash_direction(f"{spec.name}.{name}={level}") for level in levels]
        directions.append(np.zeros(ENCODING_WIDTH, np.float32))
        vectors += np.array(directions)[codes[name][example_rows]]
    for name in spec.measures:
        log_values = np.nan_to_num(apply_signed_log1p(values[name][example_rows])).astype(
            np.float32
        )
        vectors += np.outer(log_values / _MEASURE_SCALE, _hash_direction(f"{spec.name}.{name}"))
    return vectors, index


def get_level_codes(values: pd.Series, levels: list[str]) -> np.ndarray:
    """Return each value's index in `levels`, or -1 if it is missing or not in `levels`."""
    names = pa.array(levels, pa.large_string())

    def find_codes(text: pa.Array) -> np.ndarray:
        return pc.index_in(text.cast(names.type), names).fill_null(-1).to_numpy()

    return map_chunks(find_codes, pa.array(values))


def _hash_direction(key: str) -> np.ndarray:
    """Return a unit vector that depends on `key` alone. Stored models rely on these values."""
    digest = np.frombuffer(hashlib.shake_128(key.encode()).digest(ENCODING_WIDTH), np.uint8)
    return (np.where(digest & 1, 1, -1) / np.sqrt(ENCODING_WIDTH)).astype(np.float32)
