"""Client search by id or by any text or whole-number column of the clients table."""

from pathlib import Path

import numpy as np
import pandas as pd

from churnviz.workspace.caching import shared_cache
from churnviz.workspace.erasure.erased_ids import PSEUDONYM_PREFIX
from churnviz.workspace.export import list_attribute_columns, quote_identifier
from churnviz.workspace.run import Run

_FIELD_SEPARATOR = "\x1f"
_IGNORED_PATTERN = "[ -/:-@\\[-`{-~\u00a0\u2010-\u202f]+"
"""Spaces and punctuation."""
_MIN_PHONE_DIGITS = 7
_TRANSLITERATIONS = {
    "ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "ς": "\u03c3",
}  # fmt: skip
"""Letters that have no Unicode decomposition."""


def find_matching_nodes(run: Run, phrase: str) -> np.ndarray:
    """Return the nodes whose id and attributes together contain every word of `phrase`.

    Case, accents and punctuation are ignored. Nodes with a field equal to `phrase` come first,
    then the riskiest.
    """
    query = f"SELECT {_build_normalization_sql('word')} AS word FROM unnest($words::TEXT[]) t(word)"
    words = list(filter(None, run.sql(query, words=phrase.split())["word"]))
    if not words:
        return np.empty(0, np.int64)
    compact = "".join(words)
    if compact.isdecimal():
        # A phone number's trunk prefix, 0, is absent from its international form.
        significant = compact.lstrip("0")
        words = [significant if len(significant) >= _MIN_PHONE_DIGITS else compact]
    texts = get_search_index(run.directory)
    for word in words:
        texts = texts[texts.str.contains(word, regex=False)]
    is_exact = texts.str.contains(f"{_FIELD_SEPARATOR}{compact}{_FIELD_SEPARATOR}", regex=False)
    return run.sql(
        """SELECT node FROM matches LEFT JOIN scores USING (node)
           ORDER BY is_exact DESC, risk DESC NULLS LAST, node""",
        matches=is_exact.reset_index(name="is_exact"),
    )["node"].to_numpy()


@shared_cache(2)
def get_search_index(directory: Path) -> pd.Series:
    """Return each node's normalized id and fields, each enclosed in `_FIELD_SEPARATOR`."""
    run = Run(directory)
    fields = ", ".join(_list_searched_fields(run)) or "NULL"
    attributes = f"SELECT node, concat_ws('{_FIELD_SEPARATOR}', {fields}) AS fields"
    texts = run.sql(
        f"""SELECT node, {_build_normalization_sql("text")} AS text FROM (
                SELECT node, concat_ws('{_FIELD_SEPARATOR}', '', id, fields, '') AS text
                FROM nodes LEFT JOIN ({attributes} FROM client_attributes) USING (node)
                WHERE NOT starts_with(id, '{PSEUDONYM_PREFIX}'))"""
    )
    return texts.set_index("node")["text"].astype("str")


def query_match_details(run: Run, nodes: np.ndarray) -> pd.DataFrame:
    """Return `client_id`, `risk`, `segment` and the searched `details` of `nodes`, in order."""
    fields = ", ".join(_list_searched_fields(run))
    details = f"SELECT node, concat_ws(' · ', {fields or 'NULL'}) AS details FROM client_attributes"
    return run.sql(
        f"""SELECT node, id AS client_id, risk, segment{", details" * bool(fields)}
            FROM matches JOIN nodes USING (node) LEFT JOIN scores USING (node)
            LEFT JOIN ({details} SEMI JOIN matches USING (node)) USING (node) ORDER BY rank""",
        matches=pd.DataFrame({"node": nodes, "rank": np.arange(len(nodes))}),
    )


def _list_searched_fields(run: Run) -> list[str]:
    """Return SQL for each searched column. A whole number is a code, unless it is an amount."""
    dtypes = run.sql("FROM client_attributes LIMIT 0").dtypes
    names = [name for name in list_attribute_columns(run) if name not in ("assets", "annual_value")]
    columns = {quote_identifier(name): dtypes[name].kind for name in names}
    return [
        f"try_cast({column} AS BIGINT)" if kind == "f" else column
        for column, kind in columns.items()
        if kind != "b" and (kind != "f" or _is_whole_number(run, column))
    ]


def _is_whole_number(run: Run, column: str) -> bool:
    query = f"SELECT 1 FROM client_attributes WHERE {column} <> round({column}) LIMIT 1"
    return run.sql(query).empty


def _build_normalization_sql(column: str) -> str:
    """Return SQL for `column` in lower case, without accents, spaces and punctuation."""
    folded = f"strip_accents(lower({column}))"
    for letter, replacement in _TRANSLITERATIONS.items():
        folded = f"replace({folded}, '{letter}', '{replacement}')"
    is_ascii = f"strlen({column}) = length({column})"
    return (
        f"regexp_replace(if({is_ascii}, lower({column}), {folded}), '{_IGNORED_PATTERN}', '', 'g')"
    )
