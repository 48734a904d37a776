"""Finds and removes client ids outside id columns: in messages, notes and other clients' cells.

A short id such as `7` also occurs as an age or a count. It is therefore redacted only where the
context identifies it as an id, whereas a distinctive id such as `C0020` is redacted in any text.
`id_mentions` judges that context in notes and names.
"""

import hashlib
import re
from collections.abc import Callable, Iterable

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import JsonValue

from churnviz.data.id_mentions import (
    LETTER,
    classify_mention,
    compile_mention_pattern,
    is_distinctive,
)
from churnviz.data.input_tables import normalize_header

REDACTED = "[erased]"
_FILE_NAME = re.compile(
    r"""(?<![^\s'"])[^\s'"]+\.(?:csv|tsv|txt|xlsx|parquet|jsonl?|html|zip|gz)\b""", re.IGNORECASE
)
_QUOTED_TEXT = re.compile(r"(?<=“).*?(?=”)|'[^']*'")
_HEX_TO_LETTERS = str.maketrans("0123456789", "ghijklmnop")
"""Digits in a file name could be read as a date."""
_NOTE_HEADERS = ("note", "notes", "comment", "comments", "remark", "remarks", "memo")
_REFERENCE_HEADER = re.compile(
    r"(referred|invited|introduced|sponsored)by(id)?|referr?er"
    r"|(referr?er|referring|parent|sponsor|partner|related|counterparty)(client|customer)?id"
)
_CELL_PATTERN = r"(?<!\w)(?<!\w[-.@+])(?:{})(?![-.@+]?\w)"
"""Matches a whole token only: `C7` is not part of `C70`, `C7-1` or `C7@example.com`."""
_EXAMPLE_PATTERN = r"(?<=such as ')(?:{0})(?=')|(?<=')(?:{0})(?='(?: and '[^']*')?, for example)"
"""Matches the examples in an `IngestReport`."""


def is_text_type(data_type: pa.DataType) -> bool:
    if pa.types.is_dictionary(data_type):
        data_type = data_type.value_type
    return data_type in (pa.string(), pa.large_string(), pa.string_view())


class IdRedactor:
    def __init__(self, ids: Iterable[str], key: bytes = b"", is_exhaustive: bool = False) -> None:
        """`key` is the workspace's hash key, which `redact_file_name` needs. With `is_exhaustive`,
        ambiguous mentions in notes and names are redacted too."""
        self._key, self._is_exhaustive = key, is_exhaustive
        self.ambiguous_texts: set[str] = set()
        """The notes and names so far in which an ambiguous mention was kept."""
        self.ids = sorted(set(ids), key=lambda client_id: (-len(client_id), client_id))
        distinctive_ids = list(filter(is_distinctive, self.ids))
        self.code_ids = list(filter(LETTER.search, distinctive_ids))
        """The distinctive ids with a letter, which cannot be confused with an amount."""
        self._any_id = _join_alternatives(self.ids)
        self._pattern = re.compile(
            _CELL_PATTERN.format(_join_alternatives(distinctive_ids))
            + "|"
            + _EXAMPLE_PATTERN.format(self._any_id)
        )
        self._mention_pattern = compile_mention_pattern(self.ids)

    def redact_free_text(self, text: str) -> str:
        """Redact a note or a name that a user typed, including any file name in it."""
        text = _FILE_NAME.sub(lambda match: self.redact_path(match[0]), text)
        return self._replace_mentions(text, lambda _: REDACTED)

    def redact_summary(self, text: str) -> str:
        """Redact a generated text. Outside its quotes and file names, short numbers are counts."""
        text = _QUOTED_TEXT.sub(lambda match: self.redact_free_text(match[0]), text)
        text = _FILE_NAME.sub(lambda match: self.redact_path(match[0]), text)
        return self._replace_mentions(text, lambda _: REDACTED, redact_ambiguous=False)

    def redact_path(self, path: str) -> str:
        """Redact a path that is stored only as a description, including ambiguous mentions."""
        return self._replace_mentions(path, lambda _: REDACTED, redact_ambiguous=True)

    def redact_file_name(self, name: str, salt: int = 0) -> str:
        """Return the new name of a stored file, in which a keyed hash replaces each id.

        It is deterministic, so a file and each reference to it can be renamed separately.
        """

        def hash_token(token: str) -> str:
            digest = hashlib.blake2b(f"{salt}:{token}".encode(), key=self._key, digest_size=4)
            return f"erased-{digest.hexdigest().translate(_HEX_TO_LETTERS)}"

        return self._replace_mentions(name, hash_token, is_file_name=True)

    def redact_file_references(self, text: str) -> str:
        """Apply `redact_file_name` to each file name in a generated `text`."""
        return _FILE_NAME.sub(lambda match: self.redact_file_name(match[0]), text)

    def _replace_mentions(
        self,
        text: str,
        get_replacement: Callable[[str], str],
        is_file_name: bool = False,
        redact_ambiguous: bool | None = None,
    ) -> str:
        """If `redact_ambiguous` is None, `is_exhaustive` decides, and a kept one is recorded."""

        def replace_mention(match: re.Match[str]) -> str:
            if match["redacted"] or (kind := classify_mention(match, is_file_name)) == "quantity":
                return match[0]
            is_undecided = redact_ambiguous is None
            if kind == "id" or redact_ambiguous or (is_undecided and self._is_exhaustive):
                return get_replacement(match[0])
            if is_undecided:
                self.ambiguous_texts.add(text)
            return match[0]

        return self._mention_pattern.sub(replace_mention, text)

    def redact_text(self, text: str) -> str:
        return self._pattern.sub(REDACTED, text)

    def redact_json(self, value: JsonValue) -> JsonValue:
        """Redact every string in `value`, including object keys. Numbers are unchanged."""
        if isinstance(value, dict):
            return {self.redact_text(key): self.redact_json(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.redact_json, value))
        return self.redact_text(value) if isinstance(value, str) else value

    def is_searched(self, name: str, data_type: pa.DataType) -> bool:
        """Return whether `redact_column` can change a column with this name and type."""
        if is_text_type(data_type):
            return normalize_header(name) not in ("product", "productid", "products")
        is_number = pa.types.is_integer(data_type) or pa.types.is_floating(data_type)
        return is_number and _is_reference_header(name)

    def redact_column(self, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        """Return `column` itself if it contains no id. A cell that equals an id becomes null."""
        if not self.ids or not self.is_searched(name, column.type):
            return column
        values = decode_dictionary(column)
        distinct = pc.unique(values).drop_null()
        old_texts = distinct.cast(pa.large_string())
        is_note = normalize_header(name) in _NOTE_HEADERS
        is_candidate = pc.match_substring_regex(old_texts, self._any_id, ignore_case=is_note)
        if not is_text_type(column.type):  # Arrow formats large floats with an exponent.
            is_candidate = pa.repeat(True, len(distinct))
        changes = {}
        for value in distinct.filter(is_candidate).to_pylist():
            text = value if isinstance(value, str) else str(value).removesuffix(".0")
            if (new_text := self._redact_cell(name, text)) != text:
                changes[value] = new_text
        if not changes:
            return column
        indices = pc.index_in(values, pa.array(changes.keys(), values.type))
        replacements = pa.array(changes.values(), values.type).take(indices)
        return encode_like(pc.if_else(indices.is_valid(), replacements, values), column.type)

    def redact_frame(self, frame: pd.DataFrame) -> pd.DataFrame:
        for name, values in frame.items():
            if values.dtype.kind == "O" or _is_reference_header(str(name)):
                column = pa.table({"values": pa.array(values, from_pandas=True)})[0]
                if (redacted := self.redact_column(str(name), column)) is not column:
                    series = redacted.to_pandas().set_axis(frame.index)
                    frame = frame.assign(**{str(name): series})
        return frame

    def _redact_cell(self, name: str, text: str) -> str | None:
        if text.strip() in (self.ids if _is_reference_header(name) else self.code_ids):
            return None
        header = normalize_header(name)
        # An outcome is a dialler's label or an agent's text, but may also be a 0 or 1.
        if header in _NOTE_HEADERS or (header == "outcome" and LETTER.search(text)):
            return self.redact_text(self.redact_free_text(text))
        # A cell without letters is a number, which may equal a numeric id by coincidence.
        return self.redact_text(text) if LETTER.search(text) else text


def decode_dictionary(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def encode_like(values: pa.ChunkedArray, data_type: pa.DataType) -> pa.ChunkedArray:
    """Invert `decode_dictionary`. The new dictionary has no unused values."""
    if pa.types.is_dictionary(data_type):
        return values.dictionary_encode().cast(data_type)
    return values


def _is_reference_header(name: str) -> bool:
    """Return whether a column with this header holds the id of another client."""
    return bool(_REFERENCE_HEADER.fullmatch(normalize_header(name)))


def _join_alternatives(ids: list[str]) -> str:
    """Return a pattern for `re` and RE2 that matches any of `ids`, or nothing if there is none."""
    return "|".join(re.sub(r"[!-/:-@\[-^`{-~]", r"\\\g<0>", item) for item in ids) or r"[^\s\S]"
