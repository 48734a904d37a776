"""Encode a scenario as a JSON diff against a base scenario, short enough for a URL."""

import json
from typing import Any

from churnviz.errors import InputError
from churnviz.retention.planning.scenario import CONTROL_ACTION, Action, Scenario, to_action_key


def encode_scenario_diff(base: Scenario, edited: Scenario) -> str:
    """Return the JSON diff, or "" if the scenarios are equal. A removed action is null."""
    diff = _compute_diff(*(_dump_with_keyed_actions(scenario) for scenario in (base, edited)))
    if removed_keys := {a.key for a in base.actions} - {a.key for a in edited.actions}:
        diff.setdefault("actions", {}).update(dict.fromkeys(sorted(removed_keys)))
    return json.dumps(diff, separators=(",", ":"), ensure_ascii=False) if diff else ""


def apply_scenario_diff(base: Scenario, diff: str) -> Scenario:
    if not diff:
        return base
    try:
        fields = _merge_dicts(_dump_with_keyed_actions(base), json.loads(diff))
        actions = [action for action in fields["actions"].values() if action is not None]
        return Scenario.model_validate(fields | {"actions": actions})
    except ValueError, TypeError, AttributeError:
        raise InputError("The changes in this link are damaged, and were left out.") from None


def add_custom_action(scenario: Scenario, name: str, **fields: Any) -> Scenario:
    """Return `scenario` with a user-defined action, whose key is `name` in snake case."""
    key = to_action_key(name)
    if not key or key == CONTROL_ACTION:
        raise InputError("Give the action a name, other than “control”.")
    action = Action(key="new", name="New", cut=0, cost=0).copy_with(key=key, name=name, **fields)
    return scenario.copy_with(actions=[*scenario.actions, action])


def _dump_with_keyed_actions(scenario: Scenario) -> dict[str, Any]:
    fields = scenario.model_dump(mode="json")
    return fields | {"actions": {action["key"]: action for action in fields["actions"]}}


def _compute_diff(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    diff = {}
    for name, value in after.items():
        if isinstance(value, dict) and name in before:
            if nested_diff := _compute_diff(before[name], value):
                diff[name] = nested_diff
        elif name not in before or before[name] != value:
            diff[name] = value
    return diff


def _merge_dicts(fields: dict[str, Any], diff: dict[str, Any]) -> dict[str, Any]:
    return fields | {
        name: _merge_dicts(fields[name], value)
        if isinstance(value, dict) and name in fields
        else value
        for name, value in diff.items()
    }
