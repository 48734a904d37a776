"""One client under several spellings of an id, and several clients under one id."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
lazy import phonenumbers

from churnviz.data.ingest.report import IngestReport, quote_value
from churnviz.data.ingest.table_file import TableFile
from churnviz.data.question import (
    AmbiguousInputError,
    SettingsPatch,
    create_table_patch,
    merge_patches,
)
from churnviz.data.settings import DatasetSettings
from churnviz.data.timestamps import NEVER
from churnviz.errors import InputError
from churnviz.formatting import format_list, format_quantity

_ID_COLUMNS = {"clients": ("client_id", "source", "target"), "accounts": ("account_id",)}
"""The columns that hold the same ids, by the table that lists those ids."""
_PHONE_PATTERN = r"\+?\(?\d[\d ().\-/]{5,20}\d"
_SCOPE_HEADER = re.compile(r"(shop|store|source|system|tenant|brand|site|country|company|market).*")
_IDENTITY_HEADER = re.compile(r"joined_at|opened_at|(.*_)?(name|surname|e?_?mail|dob)|.*birth.*")


def get_id_columns(rows: pd.DataFrame, kinds: Mapping[str, str]) -> list[str]:
    """Return the columns of `rows` with client or account ids. `kinds` is their table's layout."""
    names = (name for names in _ID_COLUMNS.values() for name in names)
    return [name for name in names if name in rows and kinds.get(name) == "id"]


def _select_id_columns(file: TableFile, names: tuple[str, ...]) -> list[str]:
    kinds = file.mapping.get_layout(file.table).columns
    return [name for name in get_id_columns(file.rows, kinds) if name in names]


def unify_spellings(
    files: list[TableFile], settings: DatasetSettings, report: IngestReport
) -> list[TableFile]:
    """Give each id one spelling if `settings` say so. If they are silent, raise on variants."""
    if settings.match_ids == "exact":
        return files
    for list_table, names in _ID_COLUMNS.items():
        columns = [
            (f, f.rows[n].cat.categories) for f in files for n in _select_id_columns(f, names)
        ]
        if not columns:
            continue
        ids = pd.Series(columns[0][1].append([c for _, c in columns[1:]]).unique(), dtype="str")
        lists = [categories for file, categories in columns if file.table == list_table]
        is_email = bool(ids[:1000].str.contains("@").any())
        if not is_email and any(len(listed) == len(ids) for listed in lists):
            continue
        region = settings.phone_region or (None if settings.match_ids else _infer_region(ids))
        variants = _find_variants(ids, lists, region)
        if variants.empty:
            continue
        if not (settings.match_ids or settings.phone_region):
            _check_variants(variants, len(ids), region, report)
            continue
        spellings = variants.groupby("key")["id"].transform("first").set_axis(variants["id"])
        report.add_warning(
            f"{format_quantity(variants['key'].nunique(), 'id')} with several spellings, each "
            f"read as one: {_describe_example(variants)}."
        )
        files = [_rename_ids(file, names, spellings) for file in files]
    return files


def _find_variants(ids: pd.Series, lists: list[pd.Index], region: str | None) -> pd.DataFrame:
    """Return the `id`, `key` and `is_listed` of ids that share a key, preferred spellings first.

    Two ids that one of `lists` holds side by side are different, unless they are e-mail addresses.
    """
    rows = pd.DataFrame({"id": ids, "key": _normalize_ids(ids, region)})
    rows = rows[rows.duplicated("key", keep=False)].assign(is_listed=False)
    for listed in lists:
        is_listed = pd.Series(listed.get_indexer(rows["id"]) >= 0, rows.index)
        is_distinct = is_listed.groupby(rows["key"]).transform("sum") > 1
        rows["is_listed"] |= is_listed
        rows = rows[~is_distinct | rows["id"].str.contains("@")]
    rows["length"] = rows["id"].str.len()
    return rows.sort_values(["key", "is_listed", "length", "id"], ascending=False)


def _normalize_ids(ids: pd.Series, region: str | None) -> pd.Series:
    """Remove letter case, number formats and leading zeros. `1-23` and `12-3` stay different."""
    keys = ids.str.lower()
    is_formatted = ~keys.str.isalnum() & ~keys.str.contains("@", regex=False)
    formatted = keys[is_formatted]
    is_grouped = formatted.str.fullmatch(r"\d{1,3}([.,']\d{3})+|\{?[\da-f-]{36}\}?")
    formatted = formatted.mask(is_grouped, formatted[is_grouped].str.replace(r"\W", "", regex=True))
    formatted = formatted.str.replace(r"^['#]|\s|[.,]0+$", "", regex=True)
    keys[is_formatted] = formatted.str.replace(r"^([a-z]+)[-_.](\d)", r"\1\2", regex=True)
    keys = keys.str.replace(r"^([a-z]*)0+(\d+)$", r"\1\2", regex=True).str.lstrip("0")
    if region:
        is_phone = ids.str.fullmatch(_PHONE_PATTERN)
        keys[is_phone] = _get_national_numbers(ids[is_phone], region)
    return keys


def _get_national_numbers(ids: pd.Series, region: str) -> pd.Series:
    """Strip the prefixes of `region`. Parsing each id with phonenumbers would take minutes."""
    metadata = phonenumbers.PhoneMetadata.metadata_for_region(region)
    assert metadata and metadata.mobile and metadata.fixed_line
    lengths = [*metadata.mobile.possible_length, *metadata.fixed_line.possible_length]
    national = rf"\d{{{min(lengths)},{max(lengths)}}}"
    prefix = rf"(?:(?:{metadata.international_prefix})?{metadata.country_code})?"
    prefix += f"(?:{metadata.national_prefix or 0})?"
    digits = ids.str.replace(r"\D", "", regex=True)
    return digits.str.replace(rf"^{prefix}({national})$", r"\1", regex=True).str.lstrip("0")


def _infer_region(ids: pd.Series) -> str | None:
    """Return the most frequent region of the ids that may be international phone numbers."""
    sample = ids.iloc[:: len(ids) // 5000 + 1]
    phones = sample[sample.str.fullmatch(_PHONE_PATTERN)]
    digits = phones.str.replace(r"\D", "", regex=True).str.lstrip("0")
    is_international = phones.str.match(r"\+|00[1-9]")
    codes: Counter[int] = Counter()
    for number in digits[is_international if is_international.any() else digits.str.len() > 10][
        :200
    ]:
        with suppress(phonenumbers.NumberParseException):
            if phonenumbers.is_possible_number(parsed := phonenumbers.parse(f"+{number}")):
                codes[parsed.country_code or 0] += 1
    regions = (phonenumbers.region_code_for_country_code(code) for code, _ in codes.most_common())
    return next((region for region in regions if region in phonenumbers.SUPPORTED_REGIONS), None)


def _check_variants(
    variants: pd.DataFrame, id_count: int, region: str | None, report: IngestReport
) -> None:
    """Raise unless the `variants` are few enough to be different ids that happen to look alike."""
    count = variants["key"].nunique()
    cause = f"{format_quantity(count, 'id')} with several spellings: {_describe_example(variants)}."
    is_certain = variants["is_listed"].sum() >= 3 or variants["id"].str.contains(r"@|^\+").any()
    if not is_certain and count < max(5, id_count / 200):
        report.add_warning(f"{cause} Each spelling is taken as an id of its own.")
        return
    merge: dict[str, SettingsPatch] = {
        "They are the same: ignore letter case, zeros and spaces": {"match_ids": "loose"}
    }
    if region and _normalize_ids(variants["id"], None).nunique() > count:
        merge = {f"They are the same phone numbers, of region {region}": {"phone_region": region}}
    raise AmbiguousInputError(
        f"The ids do not match. There {'is' if count == 1 else 'are'} {cause} Taken as written, "
        "one client would be split into several.",
        merge | {"They are different": {"match_ids": "exact"}},
    )


def _describe_example(variants: pd.DataFrame) -> str:
    return " and ".join(map(quote_value, variants["id"].iloc[:2])) + ", for example"


def _rename_ids(file: TableFile, names: tuple[str, ...], spellings: pd.Series) -> TableFile:
    columns = {}
    for name in _select_id_columns(file, names):
        values = file.rows[name].cat
        old = values.categories.to_series()
        codes, categories = pd.factorize(old.map(spellings).fillna(old).astype("str"))
        columns[name] = pd.Categorical.from_codes(np.append(codes, -1)[values.codes], categories)
    return replace(file, rows=file.rows.assign(**columns))


def prefix_ids(ids: pd.Series, scopes: pd.Categorical | str) -> pd.Series:
    """Return `ids` as `SCOPE:ID`, with one scope for all rows or one for each."""
    if isinstance(scopes, str):
        return ids.cat.rename_categories(f"{scopes}:" + ids.cat.categories)
    return (pd.Series(scopes, ids.index).astype("str") + ":" + ids.astype("str")).astype("category")


def find_scope(file_name: str, scopes: list[str]) -> str:
    """Return the one of `scopes` that is a word of `file_name`."""
    pattern = r"(?<![^\W_]){}(?![^\W_])"
    matches = [s for s in scopes if re.search(pattern.format(re.escape(s)), file_name, re.I)]
    if len(matches) != 1:
        raise InputError(
            f"The name {file_name} must contain one of {format_list(scopes)}, which id_scope "
            "lists, to show whose ids it holds. Rename the file."
        )
    return matches[0]


def check_shared_ids(
    pair: tuple[TableFile, TableFile], shared: tuple[pd.DataFrame, pd.DataFrame], tables: list[str]
) -> None:
    """Raise if the `shared` rows of `pair` describe other people under the same ids."""
    if pair[0].mapping.id_scope is not None:
        return
    for name in filter(
        _IDENTITY_HEADER.fullmatch, shared[0].columns.intersection(shared[1].columns)
    ):
        old, new = (rows[name].astype("str").str.lower() for rows in shared)
        is_known = ~(is_blank(shared[0][name]) | is_blank(shared[1][name]))
        if is_known.sum() >= 10 and (old != new)[is_known].mean() >= 0.5:
            raise create_scope_error(pair, f"most differ in {quote_value(name)}", tables)


def is_blank(values: pd.Series) -> pd.Series:
    return values.isna() | (values == NEVER) if values.dtype.kind == "i" else values.isna()


def create_scope_error(
    pair: tuple[TableFile, TableFile], evidence: str, tables: list[str]
) -> AmbiguousInputError:
    same = create_table_patch(pair[0].table, id_scope=[])
    return AmbiguousInputError(
        f"{pair[0].name} and {pair[1].name} have the same ids, but {evidence}. They may come from "
        "two systems that each number their own clients.",
        create_file_scope_choice(pair, tables) | {"They are the same clients": same},
    )


def create_file_scope_choice(
    pair: tuple[TableFile, TableFile], tables: list[str]
) -> dict[str, SettingsPatch]:
    """Return the choice that keeps the ids of `pair` apart, by a word of each file's name."""
    words = [re.findall(r"[^\W_]+", file.name.lower()) for file in pair]
    scopes = [w for a, b in (words, words[::-1]) for w in [w for w in a if w not in b][:1]]
    label = f"They are different clients, of {format_list(scopes)}"
    return {label: _create_scope_patch(tables, scopes)} if len(scopes) == 2 else {}


def check_scope_column(file: TableFile, keys: list[str], tables: list[str]) -> None:
    """Raise if `keys` repeat in `file`, and a column such as `shop` tells those rows apart."""
    for name in filter(_SCOPE_HEADER.fullmatch, file.rows.columns.drop(keys)):
        if file.table in tables and not file.rows.duplicated([*keys, name]).any():
            label = f"Each {name} numbers its own clients, and every table has that column"
            raise AmbiguousInputError(
                f"{file.name} has the same {keys[0]} twice, with another {quote_value(name)}. If "
                "those rows are one client, keep one of them.",
                {label: _create_scope_patch(tables, name)},
            )


def _create_scope_patch(tables: list[str], scope: str | list[str]) -> dict[str, Any]:
    return merge_patches(*(create_table_patch(table, id_scope=scope) for table in tables))
