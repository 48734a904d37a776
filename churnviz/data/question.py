"""Input that can be read in several ways, with the settings that select each way."""

import json
import re
from fnmatch import fnmatch
from functools import reduce
from itertools import product
from typing import Any

from pydantic import BaseModel, JsonValue

from churnviz.data.settings import SETTINGS_FILE, DatasetSettings, FileMapping
from churnviz.errors import InputError

type SettingsPatch = dict[str, JsonValue]
"""A part of churnviz.toml. None stands for a number that the user must supply."""

_ANSWER_KEYS = (
    "match_ids",
    "phone_region",
    "guest_ids",
    "unlisted_clients",
    "null_dates",
    "late_events",
    "overlap",
    "file_order",
)
_TABLE_ANSWER_KEYS = ("only", "skip", "ignore_columns", "rates", "order_totals", "id_scope")


class Question(BaseModel):
    cause: str
    """Complete sentences that name no option and no control."""
    choices: dict[str, SettingsPatch]
    """The settings of each answer, by its label."""
    file: str | None = None
    """If set, a table's settings change only in the mappings that read this file."""

    def apply_patch(self, settings: DatasetSettings, patch: SettingsPatch) -> DatasetSettings:
        """Merge `patch` into `settings`. Lists are replaced."""
        fields = settings.model_dump()
        for key, value in patch.items():
            if key == "events" and isinstance(value, dict):
                for name, section in value.items():
                    fields[key][name] = self._patch_mappings(fields[key].get(name), section)
            elif key in settings.table_names and key in fields:
                fields[key] = self._patch_mappings(fields[key], value)
            else:
                fields[key] = _merge_values(fields.get(key), value)
        return DatasetSettings.from_dict(fields)

    def _patch_mappings(self, mappings: list[dict] | None, section: JsonValue) -> list[dict]:
        def is_affected(mapping: dict) -> bool:
            file, names = self.file, mapping.get("file")
            # `file` may lie in a listed directory, or end in the title of a sheet.
            return not (file and names) or any(fnmatch(file, f"{name}*") for name in names)

        return [_merge_values(m, section) if is_affected(m) else m for m in mappings or [{}]]


def list_answers(settings: DatasetSettings) -> dict[str, DatasetSettings]:
    """Return, by the TOML of each answer in `settings`, the settings without that answer."""
    fields, answers = settings.model_dump(mode="json", exclude_defaults=True), {}
    for key in filter(fields.__contains__, _ANSWER_KEYS):
        if key != "file_order" or len(fields[key]) > 1:  # One entry states no order.
            others = {name: value for name, value in fields.items() if name != key}
            answers[_format_pair(key, fields[key])] = DatasetSettings.from_dict(others)
    for table, key in product(settings.table_names, _TABLE_ANSWER_KEYS):
        default = FileMapping.model_fields[key].default
        if values := [v for m in settings.get_mappings(table) if (v := getattr(m, key)) != default]:
            others = settings.model_dump()
            for mapping in others.get(table) or others["events"][table]:
                del mapping[key]
            text = _format_patch(create_table_patch(table, **{key: values[0]}))
            answers[text] = DatasetSettings.from_dict(others)
    return answers


class AmbiguousInputError(InputError):
    """The terminal prints the settings of each choice. The Data page renders them as a control."""

    def __init__(self, cause: str, choices: dict[str, Any], file: str | None = None) -> None:
        super().__init__(cause, choices, file)
        self.question = Question(cause=cause, choices=choices, file=file)

    def __str__(self) -> str:
        lines = (f"- {label}: {_format_patch(p)}" for label, p in self.question.choices.items())
        return "\n".join([f"{self.question.cause} Set one of these in {SETTINGS_FILE}:", *lines])


def create_table_patch(table: str, **keys: Any) -> dict[str, Any]:
    """Return the patch that sets `keys` in the section of `table`."""
    return {table: keys} if table in DatasetSettings.model_fields else {"events": {table: keys}}


def merge_patches(*patches: SettingsPatch) -> dict[str, Any]:
    return reduce(_merge_values, patches, {})


def _merge_values(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merge_values(old.get(key), value) for key, value in new.items()}
    return new


def _format_patch(patch: SettingsPatch, section: str = "") -> str:
    """Format `patch` as TOML on one line."""
    parts = []
    for key, value in patch.items():
        if isinstance(value, dict) and section in ("", "events"):
            name = f"{section}.{key}".lstrip(".")
            parts.append(f"[{name}] " * (name != "events") + _format_patch(value, name))
        else:
            parts.append(_format_pair(key, value))
    return " and ".join(parts)


def _format_pair(key: str, value: JsonValue) -> str:
    if isinstance(value, dict):
        text = "{ " + ", ".join(_format_pair(*pair) for pair in value.items()) + " }"
    else:
        text = "..." if value is None else json.dumps(value, ensure_ascii=False)
    name = key if re.fullmatch(r"[\w-]+", key, re.ASCII) else json.dumps(key, ensure_ascii=False)
    return f"{name} = {text}"
