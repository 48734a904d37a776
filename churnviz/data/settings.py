"""`churnviz.toml`: the churn rule, and the mapping from the user's files to the tables."""

import codecs
import re
import tomllib
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import available_timezones

import pydantic
import tomli_w
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator
lazy import phonenumbers

from churnviz.data import input_tables
from churnviz.data.input_tables import INPUT_TABLES, ColumnKind, InputTable, to_snake_case
from churnviz.data.rule import GRACE_DAYS, RuleName, RuleOverrides
from churnviz.data.schema import TableSchema
from churnviz.data.spending import NegativeAmounts
from churnviz.errors import InputError

SETTINGS_FILE = "churnviz.toml"

_wrap_in_list = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
StringList = Annotated[list[str], _wrap_in_list]
DayCount = Annotated[int, Field(le=3650, strict=True)]


class _SettingsSection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @classmethod
    def from_dict(cls, fields: dict[str, Any], origin: str = SETTINGS_FILE) -> Self:
        try:
            return cls.model_validate(fields)
        except pydantic.ValidationError as error:
            detail = error.errors()[0]
        key = ".".join(name for name in detail["loc"] if isinstance(name, str) and "[" not in name)
        if detail["type"] == "extra_forbidden":
            section = ChurnSettings if "churn." in key else FileMapping
            keys = ", ".join((cls if len(detail["loc"]) == 1 else section).model_fields)
            raise InputError(f"{origin}: '{key}' is not a setting. The settings there are {keys}.")
        message = detail["msg"].removeprefix("Value error, ")
        raise InputError(f"{origin}: {key}{': ' if key else ''}{message}.")


class ChurnSettings(_SettingsSection):
    rule: RuleName | None = None
    days: Annotated[DayCount, Field(ge=1)] | None = None
    months: Annotated[int, Field(ge=1, le=120, strict=True)] | None = None
    delay_days: Annotated[DayCount, Field(ge=0)] = 0
    grace_days: Annotated[DayCount, Field(ge=0)] = GRACE_DAYS
    non_churn_reasons: StringList = []
    lead_days: Annotated[DayCount, Field(ge=0)] = 0

    @model_validator(mode="after")
    def _check_single_period(self) -> Self:
        if self.days and self.months:
            raise ValueError("set either 'days' or 'months', not both")
        return self

    @property
    def overrides(self) -> RuleOverrides:
        reasons = tuple(self.non_churn_reasons)
        return RuleOverrides(
            self.rule,
            self.days,
            self.delay_days,
            self.months,
            self.grace_days,
            reasons,
            self.lead_days,
        )


class FileMapping(_SettingsSection):
    """How to read some files of one table. Omitted options are inferred from the files."""

    file: StringList = []
    table: StringList = []
    """In place of `file`, if the data is a database."""
    query: str | None = None
    sheet: str | None = None
    header: bool = True
    columns: dict[str, Annotated[int, Field(ge=1, strict=True)] | str] = {}
    """Column name -> its header, or its 1-based position. "" disables the column."""
    encoding: str | None = None
    separator: Annotated[str, Field(pattern=r"^[\t -~]$")] | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    time_format: str | None = None
    time_origin: date | None = None
    timezone: str | None = None
    only: dict[str, StringList] = {}
    skip: dict[str, StringList] = {}
    automatic: dict[str, StringList] = {}
    ignore_columns: StringList = []
    """Headers that look like a status, a currency or consent, and are none."""
    rates: dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]] = {}
    """Currency -> the value of one unit."""
    order_totals: Literal["first_line", "every_line", "none"] | None = None
    id_scope: str | list[str] | None = None
    """What ids are unique within: the header of a column, or words in the names of the files."""
    debits: StringList = []
    kind: str | None = None
    churned_values: StringList = []
    """The values of the `churned` column that mean that the client left."""
    measures: StringList = []
    """The numeric columns of a declared event table."""
    categories: StringList = []
    """The text columns of a declared event table."""
    dates: StringList = []
    """Its date columns. If none of these three is set, every column is read, with inferred types.
    """
    is_activity: bool | None = None

    def get_layout(self, table: str) -> InputTable:
        """Return the columns to read when these files hold `table`."""
        if table in INPUT_TABLES:
            return INPUT_TABLES[table]
        declared: dict[str, ColumnKind] = {to_snake_case(name): "number" for name in self.measures}
        declared |= {to_snake_case(name): "text" for name in self.categories}
        declared |= {to_snake_case(name): "time" for name in self.dates}
        required = (("client_id", "account_id"), ("time",), *((name,) for name in declared))
        columns: dict[str, ColumnKind] = {"client_id": "id", "account_id": "id", "time": "time"}
        return InputTable(columns | declared, required, has_other_columns=not declared)

    @model_validator(mode="after")
    def _check_single_source(self) -> Self:
        if self.table and self.query:
            raise ValueError("set either 'table' or 'query', not both")
        return self

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError(f"'{name}' is not an encoding, such as utf-8 or cp1250") from None
        return name and codecs.lookup(name).name

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, name: str | None) -> str | None:
        if name is not None and name not in available_timezones():
            raise ValueError(f"'{name}' is not a time zone, such as Europe/Prague")
        return name

    @field_validator("time_format")
    @classmethod
    def _validate_time_format(cls, name: str | None) -> str | None:
        if name not in (None, "unix", "unix_ms", "excel") and "%" not in str(name):
            raise ValueError("use unix, unix_ms, excel or a pattern such as %y%m%d")
        return name


MappingList = Annotated[list[FileMapping], _wrap_in_list]


class DatasetSettings(_SettingsSection):
    name: str | None = None
    simulated: bool = False
    currency: Annotated[str, Field(pattern=r"^[\p{L}\p{Sc}.]{0,5}$")] = ""
    negative_amounts: NegativeAmounts | None = None
    sensitive_features: StringList = []
    known_in_advance: StringList = []
    leave_out: StringList = []
    ignore: StringList = []
    overlap: Literal["auto", "once", "newest", "keep"] = "auto"
    file_order: list[StringList] | None = None
    """File names, oldest first. The order within an inner list is unknown."""
    match_ids: Literal["exact", "loose"] | None = None
    phone_region: str | None = None
    guest_ids: StringList | None = None
    null_dates: Annotated[list[date], _wrap_in_list] | None = None
    late_events: Literal["skip", "keep"] | None = None
    unlisted_clients: Literal["skip", "keep"] | None = None
    churn: ChurnSettings = ChurnSettings()
    transactions: MappingList = []
    links: MappingList = []
    clients: MappingList = []
    accounts: MappingList = []
    snapshots: MappingList = []
    products: MappingList = []
    shocks: MappingList = []
    scores: MappingList = []
    events: dict[str, Annotated[MappingList, Field(min_length=1)]] = {}
    """The declared event tables, by name."""

    @model_validator(mode="before")
    @classmethod
    def _rename_subscriptions(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or "subscriptions" not in fields:
            return fields
        if "accounts" in fields:
            raise ValueError("[subscriptions] is another name for [accounts]: use only one")
        return {"accounts" if key == "subscriptions" else key: fields[key] for key in fields}

    @field_validator("phone_region")
    @classmethod
    def _validate_phone_region(cls, region: str | None) -> str | None:
        if region is not None and region not in phonenumbers.SUPPORTED_REGIONS:
            raise ValueError(f"'{region}' is not a region code, such as CH or US")
        return region

    @model_validator(mode="after")
    def _validate_mappings(self) -> Self:
        key_sections = {"automatic": "transactions", "debits": "transactions", "kind": "links"}
        key_sections["churned_values"] = "clients"
        declaration_keys = ("measures", "categories", "dates", "is_activity")
        key_sections |= dict.fromkeys(declaration_keys, "events.NAME")
        for table in self.events:
            _validate_declaration(table, self.events[table])
        for table in self.table_names:
            section = input_tables.get_section(table)
            for mapping in self.get_mappings(table):
                layout = mapping.get_layout(table)
                unknown_columns = mapping.columns.keys() - layout.columns
                if unknown_columns and not layout.has_other_columns:
                    raise ValueError(
                        f"[{section}] has no column '{min(unknown_columns)}'. "
                        f"Its columns are {', '.join(layout.columns)}"
                    )
                for key, key_section in key_sections.items():
                    is_allowed = key_section == (table if table in INPUT_TABLES else "events.NAME")
                    is_allowed |= (key, table) == ("churned_values", "snapshots")
                    if getattr(mapping, key) not in (None, "", [], {}) and not is_allowed:
                        raise ValueError(f"'{key}' belongs in [{key_section}], not in [{section}]")
                if mapping.debits and not mapping.columns.get("direction"):
                    raise ValueError("'debits' needs a 'direction' among the columns")
        return self

    def list_batch_only_settings(self) -> list[str]:
        """Return the names of the settings in effect that a stream cannot apply to one event."""
        is_set = {
            "match_ids": self.match_ids == "loose",
            "phone_region": self.phone_region and self.match_ids != "exact",
            "null_dates": self.null_dates,
        }
        return [name for name, value in is_set.items() if value]

    @property
    def table_names(self) -> list[str]:
        return [*INPUT_TABLES, *sorted(self.events)]

    def get_mappings(self, table: str) -> list[FileMapping]:
        return getattr(self, table) if table in INPUT_TABLES else self.events[table]

    @property
    def file_patterns(self) -> list[str]:
        """The `file` entries of every mapping."""
        mappings = (mapping for table in self.table_names for mapping in self.get_mappings(table))
        return [pattern for mapping in mappings for pattern in mapping.file]

    def get_schema(self, table: str, is_activity_by_default: bool) -> TableSchema:
        """Return the schema of the declared event table `table`."""
        mapping = self.events[table][0]
        is_activity = is_activity_by_default if mapping.is_activity is None else mapping.is_activity
        return TableSchema(
            table,
            measures=tuple(sorted(map(to_snake_case, mapping.measures))),
            categories=tuple(sorted(map(to_snake_case, mapping.categories))),
            dates=tuple(sorted(map(to_snake_case, mapping.dates))),
            is_activity=is_activity,
        )

    @classmethod
    def parse(cls, content: bytes, origin: str = SETTINGS_FILE) -> Self:
        try:
            return cls.from_dict(tomllib.loads(content.decode("utf-8-sig")), origin)
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{origin} is not valid TOML in UTF-8: {error}.") from None

    @classmethod
    def open(cls, file: Path) -> Self:
        if not file.is_file():
            raise InputError(f"There is no settings file {file}.")
        return cls.parse(file.read_bytes(), file.name)

    def to_toml(self) -> str:
        fields = self.model_dump(exclude_defaults=True)
        for table in filter(self.get_mappings, self.table_names):
            parent = fields if table in INPUT_TABLES else fields["events"]
            for mapping in parent[table]:
                if len(mapping.get("file", ())) == 1:
                    mapping["file"] = mapping["file"][0]
            if len(parent[table]) == 1:
                parent[table] = parent[table][0]
        return tomli_w.dumps(fields)


def _validate_declaration(table: str, mappings: list[FileMapping]) -> None:
    if table in INPUT_TABLES or not re.fullmatch(r"[a-z][a-z0-9_]{0,49}", table):
        raise ValueError(
            f"[events.{table}] needs another name: up to 50 lower-case letters, digits and "
            f"underscores, starting with a letter, and none of {', '.join(INPUT_TABLES)}"
        )
    if (
        len({(*m.measures, None, *m.categories, None, *m.dates, m.is_activity) for m in mappings})
        > 1
    ):
        raise ValueError(
            f"every [[events.{table}]] needs the same measures, categories, dates and is_activity"
        )
    used_keys = {"", "clientid", "accountid", "time", "node", "donotcontact"}
    for column in (*mappings[0].measures, *mappings[0].categories, *mappings[0].dates):
        if (key := input_tables.normalize_header(column)) in used_keys:
            raise ValueError(
                f"[events.{table}] cannot have '{column}' as a measure or a category: the name is "
                "reserved or listed twice"
            )
        used_keys.add(key)
