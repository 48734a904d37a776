"""Each client's consent, from the files of the clients table. `data.consent` has the result."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from churnviz.data.consent import CONSENT_COLUMNS, create_empty_consent_table
from churnviz.data.ingest.columns import NULL_TOKENS, CellError, SheetColumn, parse_flags
from churnviz.data.ingest.file_order import rank_by_name
from churnviz.data.ingest.report import IngestReport, quote_value
from churnviz.data.input_tables import get_section, normalize_header
from churnviz.data.question import AmbiguousInputError, create_table_patch
from churnviz.data.settings import FileMapping
from churnviz.data.timestamps import ALWAYS, NEVER

_QUALIFIERS = (
    r"(is|has|global|marketing|e?mails?|sms|phone|calls?|contact|comms|flag|status|of|from|for|all"
    r"|gdpr|newsletter|promo(tions?)?|tele|direct|customer|client|user|given|granted|yn|ind|\d)*"
)
_OPT_OUT_HEADER = re.compile(
    rf"{_QUALIFIERS}(unsub(scribed?)?|opt(ed)?out|dnc|dnd|suppress(ed)?|no(contact|marketing)"
    rf"|(donot|dont)(contact|call|e?mail|disturb|market|solicit)|werbesperre"
    rf"|(consent|optin)(withdrawn|revoked)"
    rf"|(black|block|robinson)list(ed)?|noe?mails?|nocalls?|kein(e|en)?(werbung|kontakt))"
    rf"{_QUALIFIERS}(?P<date>at|on|date)?"
)
_OPT_IN_HEADER = re.compile(
    rf"{_QUALIFIERS}(opt(ed)?in|consent(ed)?(to)?|contactable|(can|may|okto)(contact|call|e?mail)"
    rf"|(accepts?|allows?)(e?mail|sms)?(marketing|contact)|(contact|marketing)(allowed|permission|ok)"
    rf"|werbeeinwilligung|einwilligung)"
    rf"{_QUALIFIERS}"
)
_OPT_OUT_VALUE = r"(?i)unsubscribed?|opt(ed)?[ _-]?out|do[ _-]not[ _-](contact|call|e?mail)|dnc"
_STATUS_HEADER = re.compile(r"mail|sms|market|contact|consent|newsletter|pref|permission")
_CONSENT_VALUE = rf"{_OPT_OUT_VALUE}|subscribed|opt(ed)?[ _-]?in"


@dataclass(frozen=True, eq=False)
class FileConsent:
    file_name: str
    file_hash: str
    statements: pd.DataFrame
    """`client_id`, `is_opted_out` and `valid_from` (`ALWAYS` if undated), once for each client."""


def read_file_consent(
    clients: pd.DataFrame, name: str, file_hash: str, mapping: FileMapping, report: IngestReport
) -> FileConsent:
    """Return each client's latest statement in `clients`, the typed rows of the file `name`."""
    flags = np.asarray(clients.get("do_not_contact", np.full(len(clients), np.nan)), float)
    if "do_not_contact" not in mapping.columns:
        flags = np.where(infer_opt_outs(clients, "clients", name, mapping, report), 1, flags)
    valid_from = np.asarray(clients.get("valid_from", np.full(len(clients), NEVER)))
    statements = clients[["client_id"]].assign(
        is_opted_out=flags == 1, valid_from=np.where(valid_from == NEVER, ALWAYS, valid_from)
    )
    statements = statements[~np.isnan(flags)].sort_values("valid_from", kind="stable")
    statements = statements.drop_duplicates("client_id", keep="last").astype({"client_id": "str"})
    return FileConsent(name, file_hash, statements)


def resolve_consent(files: list[FileConsent], exported_at: int) -> pd.DataFrame:
    """Combine the files' statements. Where their order is not certain, an opt-out wins.

    Undated rows have an order only if the names of the files have dates or month names.
    """
    files = [file for file in files if len(file.statements)]
    if not files:
        return create_empty_consent_table()
    ranks = rank_by_name([file.file_name for file in files])
    is_ordered, file_dates = ranks is not None, ranks or [ALWAYS] * len(files)
    hashes = pd.Index([file.file_hash for file in files], dtype="str").unique()
    rows = pd.concat(
        file.statements.assign(file_date=date, file_index=hashes.get_loc(file.file_hash))
        for file, date in zip(files, file_dates, strict=True)
    )
    rows["is_dated"] = rows["valid_from"] > ALWAYS
    if len(files) > 1:
        # A rank is no date, so between dated and undated rows too an opt-out wins.
        is_ranked = is_ordered and not rows["is_dated"].any()
        undated = rows["file_date"] if is_ranked else np.where(rows["is_opted_out"], NEVER, ALWAYS)
        rows["order"] = np.where(rows["is_dated"], rows["valid_from"], undated)
        rows = rows.sort_values(["order", "file_date", "is_opted_out"])
        rows = rows.drop_duplicates("client_id", keep="last")
    time = np.where(rows["is_dated"], rows["valid_from"], exported_at)
    rows = rows.assign(
        # A "no" dated after the export would outrank opt-outs that are made before that date.
        time=np.where(rows["is_opted_out"], time, np.minimum(time, exported_at)),
        file_hash=pd.Categorical.from_codes(rows["file_index"], hashes),
    )
    return rows[list(CONSENT_COLUMNS)].reset_index(drop=True)


def is_consent_header(header: str) -> bool:
    key = normalize_header(header)
    return bool(_OPT_OUT_HEADER.fullmatch(key) or _OPT_IN_HEADER.fullmatch(key))


def infer_opt_outs(
    rows: pd.DataFrame, table: str, file_name: str, mapping: FileMapping, report: IngestReport
) -> np.ndarray:
    """Mark the rows that opt out in a column such as `Unsubscribed` or `marketing_consent`, or
    with a value such as `opted out` in one such as `email_status`.

    Such a column may cover one channel only, so it never revokes an opt-out.
    """
    is_opted_out = np.zeros(len(rows), bool)
    ignored = set(map(normalize_header, mapping.ignore_columns))
    for name in (n for n in rows.select_dtypes("category") if normalize_header(n) not in ignored):
        levels = rows[name].cat.categories
        stated = levels[levels.str.fullmatch(_OPT_OUT_VALUE)] if len(levels) < 100 else []
        if not (is_consent_header(name) or (len(stated) and _STATUS_HEADER.search(name.lower()))):
            continue
        mask, trigger = np.zeros(len(rows), bool), ""
        if is_consent_header(name):
            try:
                mask, trigger = _parse_consent(rows[name], name)
            except CellError as error:
                patch = create_table_patch(table, ignore_columns=[*mapping.ignore_columns, name])
                raise AmbiguousInputError(
                    f"{file_name}: the column {quote_value(name)} looks like consent, but "
                    f"{quote_value(rows[name].iloc[error.rows[0]])} is neither yes nor no. If it "
                    "is about consent, export it as yes or no.",
                    {"It is not about consent": patch},
                    file_name,
                ) from None
        is_opted_out |= mask | rows[name].isin(stated).to_numpy()
        trigger = quote_value(stated[0]) if len(stated) else trigger
        report.add_warning(
            f"Clients with {trigger} in the column {quote_value(name)} are not to be contacted. "
            f"If that column is not about consent, list it under ignore_columns in "
            f"[{get_section(table)}]."
        )
    return is_opted_out


def _parse_consent(values: pd.Series, header: str) -> tuple[np.ndarray, str]:
    """Return a mask of the opt-outs in the column `header`, and the value that means one."""
    texts = values.astype("str")
    cells = pa.array(texts.mask(texts.str.fullmatch(_CONSENT_VALUE)), pa.large_string())
    column = SheetColumn("", header, pa.chunked_array([cells]), range(len(values)))
    has_value = ~column.is_in(NULL_TOKENS)
    opt_out = _OPT_OUT_HEADER.fullmatch(normalize_header(header))
    if not opt_out:
        return has_value & ~parse_flags(column), "no"
    return (has_value, "a date") if opt_out["date"] else (parse_flags(column), "yes")
