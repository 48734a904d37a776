"""Reads one sheet as an input table: filters rows and parses cells."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from churnviz.data.churn_names import CHURNED
from churnviz.data.ingest import columns, numbers, row_checks, times
from churnviz.data.ingest.churn_flags import find_flag_name, parse_churn_flags
from churnviz.data.ingest.column_types import TableFormat, is_code_name, is_date_name
from churnviz.data.ingest.columns import NULL_TOKENS, SheetColumn, parse_flags, to_row_array
from churnviz.data.ingest.concatenation import create_blank_column
from churnviz.data.ingest.headers import find_column_index, find_columns
from churnviz.data.ingest.interpretation import interpret_rows
from churnviz.data.ingest.report import IngestReport, quote_value
from churnviz.data.input_tables import INPUT_TABLES, is_event_table
from churnviz.data.settings import SETTINGS_FILE, FileMapping
from churnviz.data.sources.sheet import Sheet
from churnviz.data.spill import filter_table
from churnviz.data.timestamps import NEVER
from churnviz.errors import InputError
from churnviz.formatting import format_quantity

DEBIT_TOKENS = ("d", "dr", "db", "debit", "dbit", "out", "withdrawal", "s", "soll", "-")
CREDIT_TOKENS = ("c", "cr", "credit", "crdt", "in", "deposit", "h", "haben", "+")
_GRADES = {"very low": 0, "low": 1, "medium": 2, "moderate": 2, "high": 3, "very high": 4}
_FOOTER_PATTERN = r"(?i)(grand )?(totals?|sum|summe|gesamt):?"
_MAX_UTC_OFFSET = 14 * 3600
_AMOUNT_COLUMNS = ("quantity", "price", "debit", "credit", "direction")
_MAX_SAMPLE_ROWS = 200_000


def parse_column(
    column: SheetColumn,
    kind: str,
    mapping: FileMapping,
    day_first: times.DayFirstFallback,
    decimal: numbers.DecimalFallback,
) -> Any:
    """Parse ids and text to categories, times to seconds (`NEVER` if blank), numbers to floats."""
    if kind == "time":
        return times.parse_times(column, mapping, day_first)
    if kind == "number":
        return numbers.parse_numbers(column, mapping.decimal, decimal)
    return {"id": columns.parse_ids, "flag": parse_flags, "text": columns.parse_text}[kind](column)


class TableReader:
    def __init__(
        self,
        sheet: Sheet,
        table: str,
        mapping: FileMapping,
        report: IngestReport,
        is_only_sheet: bool = False,
        is_flat: bool = False,
    ) -> None:
        """With `is_only_sheet`, no other sheet of `table` can change a column's inferred type."""
        self.is_only_sheet, self._is_flat = is_only_sheet, is_flat
        self.sheet, self.table, self.mapping, self.report = sheet, table, mapping, report
        self.layout = mapping.get_layout(table)
        self.positions = find_columns(sheet, table, mapping)
        filters = (*mapping.only, *mapping.skip, *mapping.automatic)
        if isinstance(mapping.id_scope, str):
            filters += (mapping.id_scope,)
        filter_positions = (find_column_index(sheet, name) for name in filters)
        positions = sorted({*self.positions.values(), *filter_positions})
        context = row_checks.find_context_columns(sheet, set(positions), mapping)
        sheet_columns, self.rows = columns.read_columns(sheet, positions + context)
        self.columns = dict(zip(positions, sheet_columns, strict=False))
        self.context = sheet_columns[len(positions) :]
        """Columns that are not data, but may say how to read it."""
        self.currency: str | None = None

    def read(self, is_activity_by_default: bool = False) -> pd.DataFrame:
        """Return the typed rows. Outside clients, `do_not_contact` marks any opt-outs."""
        self.report.rows_read[self.table, self.sheet.name] += len(self.rows)
        if self.sheet.assumed_encoding:
            self.report.add_warning(
                f"{self.sheet.name} is read as {self.sheet.assumed_encoding} text. If its accents "
                'look wrong, set encoding, such as "cp1250".'
            )
        self._filter_rows()
        self._find_churn_flag()
        names = [
            n for n in self.positions if n not in _AMOUNT_COLUMNS or self.table != "transactions"
        ]
        frame = pd.DataFrame({name: self._parse_column(name) for name in names}, copy=False)
        if self.table == "transactions":
            self._add_amounts(frame)
        self.currency = interpret_rows(self, frame, is_activity_by_default)
        if self.table == "links" and self.mapping.kind:
            kind = pd.Categorical(frame.get("kind", create_blank_column("text", len(frame))))
            names = kind.categories.union([self.mapping.kind])
            frame["kind"] = kind.set_categories(names).fillna(self.mapping.kind)
        if self.table == "snapshots" and CHURNED in frame and "reason" not in frame:
            # A status such as "deceased" is the reason for the exit.
            status = pd.Series(columns.parse_text(self._get_column(CHURNED))).where(frame[CHURNED])
            if status.str.len().max() > len("false"):
                frame["reason"] = status
        if self.table == "accounts" and "account_id" not in frame:
            keys = frame.filter(["client_id", "product_id", "opened_at"]).astype("str").fillna("")
            frame["account_id"] = keys.add("|").sum(axis="columns").astype("str").astype("category")
        if self.table == "scores":
            is_invalid = ((frame["risk"] < 0) | (frame["risk"] > 1)).to_numpy()
            self._get_column("risk").reject_rows(is_invalid, "is not a probability from 0 to 1.")
        if not is_event_table(self.table):
            frame["row"] = to_row_array(self.rows)
        self._report_unused_columns()
        is_complete = np.ones(len(frame), bool)
        for name in (
            ("time", "risk") if self.table == "scores" else self.layout.columns.keys() & {"time"}
        ):
            is_blank = (frame[name] == NEVER) | frame[name].isna()
            is_complete &= self._reject_rows(is_complete & is_blank.to_numpy(), f"no {name}")
        return filter_table(frame, is_complete)

    def get_column_by_header(self, header: str) -> SheetColumn:
        return self.columns[find_column_index(self.sheet, header)]

    def _get_column(self, name: str) -> SheetColumn:
        return self.columns[self.positions[name]]

    @property
    def _may_have_churn_flag(self) -> bool:
        """The churn column of a flat table is read by `data.flat` instead."""
        return self.table in ("snapshots", "clients") and not self._is_flat

    def _find_churn_flag(self) -> None:
        """Read the churn flag as `churned`, whatever its header."""
        if (
            not self._may_have_churn_flag
            or CHURNED in self.positions
            or CHURNED in self.mapping.columns
        ):
            return
        others = {n: self._get_column(n) for n in self.positions if n not in self.layout.columns}
        if name := find_flag_name(self.table, others):
            self.positions[CHURNED] = self.positions.pop(name)
            self.report.add_warning(
                f"The {self.table} column {quote_value(others[name].header)} says who left, "
                f'and is no input. If it does not, set columns = {{ churned = "" }} '
                f"under [{self.table}] in {SETTINGS_FILE}."
            )

    def _match_values(self, header: str, values: list[str]) -> np.ndarray:
        return self.get_column_by_header(header).is_in(values)

    def _filter_rows(self) -> None:
        """Drop non-data and filtered rows before parsing, so that they raise no cell errors."""
        mask = self._reject_rows(self._match_all_columns(lambda c: c.is_in([""])), "empty")
        is_header = self._match_all_columns(lambda column: column.is_in([column.header]))
        mask &= self._reject_rows(is_header & self.mapping.header, "the header again")
        mask &= self._reject_rows(self._find_footer(mask), "a total or a note under the table")
        for name in self.positions.keys() & {"client_id", "account_id", "source"}:
            if self.layout.columns.get(name) == "id":
                is_total = columns.find_total_rows(self._get_column(name))
                mask &= self._reject_rows(mask & is_total, "a total or a subtotal")
        for header, values in self.mapping.only.items():
            is_excluded = ~self._match_values(header, values)
            mask &= self._reject_rows(mask & is_excluded, f"{header} is not {' or '.join(values)}")
        for header, values in self.mapping.skip.items():
            is_skipped = self._match_values(header, values)
            mask &= self._reject_rows(mask & is_skipped, f"{header} is {' or '.join(values)}")
        for group in self.layout.required:
            names = [name for name in group if name in self.positions]
            if self.layout.columns[names[0]] == "id":
                is_blank = np.all([self._get_column(name).is_in([""]) for name in names], axis=0)
                mask &= self._reject_rows(mask & is_blank, f"no {names[0]}")
        if not mask.all():
            self.columns = {i: column.filter_rows(mask) for i, column in self.columns.items()}
            self.context = [column.filter_rows(mask) for column in self.context]
            self.rows = columns.filter_row_numbers(self.rows, mask)

    def _match_all_columns(self, predicate: Callable[[SheetColumn], np.ndarray]) -> np.ndarray:
        """Return the rows where `predicate` is true in every column. The key column goes first."""
        key = next(name for name in self.layout.required[0] if name in self.positions)
        mask = predicate(self._get_column(key))
        if mask.any():
            matches = [predicate(column.filter_rows(mask)) for column in self.columns.values()]
            mask[mask] = np.all(matches, axis=0)
        return mask

    def _find_footer(self, mask: np.ndarray) -> np.ndarray:
        """Return a mask of the trailing rows that are a total, or only prose in the first cell."""
        is_footer = np.zeros(len(mask), bool)
        if not mask.any():
            return is_footer
        first_row, stop = int(mask.argmax()), len(mask) - int(mask[::-1].argmax())
        start = max(first_row + 1, stop - _MAX_SAMPLE_ROWS)

        def get_cells(row: int) -> list[str]:
            values = (column.cells[int(row)].as_py() for column in self.columns.values())
            return ["" if cell is None else str(cell).strip() for cell in values]

        for row in start + np.flatnonzero(mask[start:stop])[::-1][:10]:
            first, *rest = get_cells(row)
            has_words = re.search(r"[^\W\d] ", get_cells(first_row)[0])
            is_prose = re.search(r"[^\W\d] |^\W+$", first) and not has_words
            if not (re.fullmatch(_FOOTER_PATTERN, first) or (is_prose and rest and not any(rest))):
                break
            is_footer[row] = True
        return is_footer

    def _reject_rows(self, mask: np.ndarray, reason: str) -> np.ndarray:
        """Record the rows in `mask` as rejected, and return the inverse mask."""
        if mask.any():
            example = f"first in {self.sheet.name}, row {self.rows[int(mask.argmax())]}"
            self.report.record_rejected(self.table, reason, int(mask.sum()), example)
        return ~mask

    def _parse_column(self, name: str) -> Any:
        # An attribute's type is inferred later, from the rows before the as-of date.
        column, kind = self._get_column(name), self.layout.columns.get(name, "text")
        if name == CHURNED and self._may_have_churn_flag:
            return parse_churn_flags(self.table, column, self.mapping.churned_values)
        if is_event_table(self.table) and name not in self.layout.columns:
            kind = "number" if self._is_measure(name) else "text"
        if name == "do_not_contact":  # A blank is no statement, so it keeps an earlier opt-out.
            return np.where(column.is_in(NULL_TOKENS), np.nan, parse_flags(column))
        if kind == "number" and self.table == "products" and column.is_in([*_GRADES, ""]).all():
            texts, codes = column.distinct
            return texts.str.lower().map(_GRADES).to_numpy(float, na_value=np.nan)[codes]
        values = parse_column(
            column, kind, self.mapping, self._infer_day_first, self.infer_decimal_mark
        )
        if name == "time" and self.table not in INPUT_TABLES and times.has_only_months(column):
            return times.move_to_month_ends(values)  # The row is not known before then.
        if kind == "time" and name != "time":
            first, stop = times.VALID_DATE_RANGE
            is_epoch = np.abs(values) <= _MAX_UTC_OFFSET  # A zero, written in any time zone.
            return np.where((values >= first) & (values < stop) & ~is_epoch, values, NEVER)
        return values

    def _is_measure(self, name: str) -> bool:
        """Return whether the undeclared column `name` is numeric for every as-of date."""
        column = self._get_column(name)
        if is_code_name(name) or is_date_name(name):
            return False
        if pa.types.is_floating(column.cells.type):
            return True
        # Skips the dictionary encoding, which is slow for a column of mostly distinct values.
        can_cast = self.is_only_sheet and self.mapping.decimal != ","
        return can_cast and numbers.has_only_plain_decimals(column)

    def _add_amounts(self, frame: pd.DataFrame) -> None:
        present, mapped = self.positions.keys(), self.mapping.columns.keys()
        has_mapped_terms = mapped & set(_AMOUNT_COLUMNS[:4])
        if "amount" not in present or ("amount" not in mapped and has_mapped_terms):
            if {"quantity", "price"} <= present:
                frame["amount"] = self._parse_column("quantity") * self._parse_column("price") + 0.0
            elif {"debit", "credit"} <= present:
                debit, credit = self._parse_column("debit"), self._parse_column("credit")
                # Bank statements write debits as either positive or negative numbers.
                debit = -debit if np.nansum(np.sign(debit)) < 0 else debit
                net = np.nan_to_num(credit) - np.nan_to_num(debit)
                frame["amount"] = np.where(np.isnan(debit) & np.isnan(credit), np.nan, net)
            elif has_mapped_terms:
                raise InputError(
                    f"{self.sheet.name}: an amount needs both quantity and price, or both debit "
                    f"and credit, under columns in {SETTINGS_FILE}."
                )
        if "direction" in present and "amount" in frame:
            debit, amount = self._get_debit_mask(), frame["amount"].to_numpy()
            if np.nansum(np.sign(amount[debit])) >= 0:
                frame["amount"] = np.where(debit, -amount, amount) + 0.0
        for header, values in self.mapping.automatic.items():
            is_automatic = self._match_values(header, values)
            frame["automatic"] = is_automatic | frame.get("automatic", False)
            if not is_automatic.any():
                self.report.add_warning(f"No row of {self.sheet.name} has an automatic {header}.")

    def _get_debit_mask(self) -> np.ndarray:
        column = self._get_column("direction")
        is_debit = column.is_in(self.mapping.debits or DEBIT_TOKENS)
        if not self.mapping.debits:
            column.reject_rows(
                ~is_debit & ~column.is_in(CREDIT_TOKENS),
                f"is neither debit nor credit. List the debits in {SETTINGS_FILE}: "
                'debits = ["..."].',
            )
        elif not is_debit.any():
            message = f"No row of {self.sheet.name} has a direction listed in debits."
            self.report.add_warning(message)
        return is_debit

    def _report_unused_columns(self) -> None:
        unused = [h for i, h in enumerate(self.sheet.headers) if i not in self.columns and h]
        if unused and self.mapping.header and not self.mapping.columns:
            self.report.add_warning(
                f"{format_quantity(len(unused), 'column')} of {self.table} not used: "
                f"{', '.join(map(quote_value, unused[:12]))}."
            )

    @cached_property
    def _sample(self) -> pd.Series:
        """Distinct text from the non-id columns, for inferring the date order and decimal mark."""
        kinds = self.layout.columns
        non_ids = (self._get_column(name) for name in self.positions if kinds.get(name) != "id")
        step = len(self.rows) // _MAX_SAMPLE_ROWS + 1
        mask = np.zeros(len(self.rows), bool)
        mask[::step] = True
        texts = [c.filter_rows(mask).distinct[0][:5000] for c in non_ids if c.is_text]
        return pd.concat([pd.Series(dtype="str"), *texts], ignore_index=True)

    def infer_format(self) -> TableFormat:
        """Return the format for the columns whose type is inferred later."""
        if self.positions.keys() <= self.layout.columns.keys():
            return TableFormat(self.mapping)
        decimal = self.mapping.decimal or self.infer_decimal_mark()
        return TableFormat(self.mapping, decimal, self._infer_day_first())

    def _infer_day_first(self) -> bool | None:
        orders = times.detect_day_orders(self._sample)
        return orders.pop() if len(orders) == 1 else None

    def infer_decimal_mark(self) -> str | None:
        marks = numbers.detect_decimal_marks(self._sample)
        return marks.pop() if len(marks) == 1 else self.sheet.default_decimal
