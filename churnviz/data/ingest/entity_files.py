"""Combines the files of a table with one row for each key, such as clients. Newer values win."""

from itertools import combinations

import numpy as np
import pandas as pd

from churnviz.data.ingest import file_order, identity
from churnviz.data.ingest.report import quote_value
from churnviz.data.ingest.table_file import TableFile
from churnviz.data.question import AmbiguousInputError
from churnviz.data.settings import DatasetSettings


def sort_entity_files(
    files: list[TableFile], keys: list[str], settings: DatasetSettings, id_tables: list[str]
) -> list[TableFile]:
    """Return `files` oldest first. Raise if two of unknown order disagree.

    `id_tables` are the tables with client or account ids, for the settings of a question.
    """
    if len(files) == 1:
        return files
    stated = [
        file_order.rank_by_name([file.name for file in files]) or [0] * len(files),
        file_order.rank_by_settings(files, settings) or [0] * len(files),
    ]
    inferred = file_order.rank_by_content(files) or [0] * len(files)
    ranks = dict(zip(files, zip(*stated, inferred, strict=True), strict=True))
    files = sorted(files, key=ranks.__getitem__)
    for (index, older), (other_index, newer) in combinations(enumerate(files), 2):
        is_tie, is_stated = ranks[older] == ranks[newer], ranks[older][:2] != ranks[newer][:2]
        if not (is_tie or other_index == index + 1):
            continue
        pair, (old, new) = (older, newer), _align_rows(older.rows, newer.rows, keys)
        if older.table in id_tables:
            identity.check_shared_ids(pair, (old, new), id_tables)
        # Consent needs no order: where that is unknown, an opt-out wins.
        for name in () if is_stated else old.columns.drop("do_not_contact", errors="ignore"):
            is_different = (old[name] != new[name]) & (old[name].notna() | new[name].notna())
            # A newer export adds closures. One that changes most of them has other clients.
            if name == "closed_at" and older.mapping.id_scope is None:
                is_closed = ~identity.is_blank(old[name])
                if is_closed.sum() >= 10 and is_different[is_closed].mean() >= 0.5:
                    raise identity.create_scope_error(pair, "most closures differ", id_tables)
            if is_tie and is_different.any():
                difference = f"{quote_value(name)} in {is_different.sum():,} of their rows"
                tied = [file for file in files if ranks[file] == ranks[older]]
                choices = file_order.create_order_choices(ranks, tied, settings)
                if older.table in id_tables:
                    choices |= identity.create_file_scope_choice(pair, id_tables)
                raise AmbiguousInputError(file_order.describe_conflict(pair, difference), choices)
    return files


def find_delisted_ids(files: list[TableFile]) -> pd.Index:
    """Return the clients that earlier versions of the last of `files` have, and it lacks."""
    latest, delisted = files[-1].rows, pd.Index([], dtype="str")
    for rows in (file.rows for file in files[:-1] if set(file.rows) == set(latest)):
        ids = rows["client_id"].cat.categories
        missing = ids.difference(latest["client_id"].cat.categories, sort=False)
        if 2 * len(missing) < len(ids):
            delisted = delisted.union(missing, sort=False)
    return delisted


def _align_rows(
    old: pd.DataFrame, new: pd.DataFrame, keys: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the common columns of the rows whose `keys` are in both tables, in one order."""
    keys = [key for key in keys if key in old or key in new]
    if not all(key in old and key in new for key in keys):
        return old.iloc[:0, :0], new.iloc[:0, :0]
    hashes = [pd.util.hash_pandas_object(rows[keys], index=False) for rows in (old, new)]
    _, old_indices, new_indices = np.intersect1d(hashes[0], hashes[1], return_indices=True)
    columns = [name for name in old if name in new and name not in keys]

    def select_rows(rows: pd.DataFrame, indices: np.ndarray) -> pd.DataFrame:
        rows = rows[columns].iloc[indices].reset_index(drop=True)
        return rows.astype(dict.fromkeys(rows.select_dtypes("category"), "str"))

    return select_rows(old, old_indices), select_rows(new, new_indices)
