"""The current scenario, stored entirely in the URL so that it can be shared as a link.

Parameter `scenario` names a preset or saved scenario, `edits` holds the differences from it, and
`shock=1` enables the what-if shock. Widgets are stateless: they display and update the scenario.
"""

from collections.abc import Callable
from typing import Any

import streamlit as st

from churnviz.errors import InputError
from churnviz.retention.planning.saved_scenarios import find_scenario
from churnviz.retention.planning.scenario import Scenario
from churnviz.retention.planning.scenario_diff import apply_scenario_diff, encode_scenario_diff
from churnviz.ui.shell.url_state import get_url_state, get_workspace, set_url_state
from churnviz.ui.widgets.binding import bind_value
from churnviz.ui.widgets.markdown import escape_markdown

ScenarioChange = Callable[[Scenario, Any], Scenario]
_ERROR_KEY = "simulator:refusal"


def get_current_scenario() -> Scenario:
    """Return the URL's scenario.

    If it is invalid, warn and fall back to its base or the default.
    """
    try:
        base = _load_base()
    except InputError:
        st.warning(
            escape_markdown(f"There is no saved scenario “{get_base_name()}”. Showing the default.")
        )
        open_scenario("")
        base = _load_base()
    try:
        scenario = _apply_url_edits(base)
    except InputError as error:
        st.warning(escape_markdown(error))
        set_scenario(scenario := base)
    if error_message := st.session_state.pop(_ERROR_KEY, None):
        st.toast(escape_markdown(error_message), icon=":material/error:")
    return scenario


def get_base_name() -> str:
    return get_url_state("scenario") or "best"


def is_edited() -> bool:
    return bool(get_url_state("edits") or get_url_state("shock"))


def is_presenting() -> bool:
    """Return whether URL parameter `present` selects the view without editing controls."""
    return get_url_state("present") == "1"


def set_presenting(is_enabled: bool) -> None:
    set_url_state("present", "1" * is_enabled)


def open_scenario(name: str) -> None:
    for parameter, value in (("scenario", name), ("edits", ""), ("shock", "")):
        set_url_state(parameter, value)


def set_scenario(scenario: Scenario) -> None:
    base = _load_base()
    set_url_state("shock", "" if scenario.shock == base.shock else str(int(scenario.shock)))
    set_url_state("edits", encode_scenario_diff(base, scenario.copy_with(shock=base.shock)))


def apply_change(change: ScenarioChange, value: Any = None) -> None:
    """Apply `change` from a callback. An InputError is displayed on the next rerun."""
    try:
        set_scenario(change(_apply_url_edits(_load_base()), value))
    except InputError as error:
        st.session_state[_ERROR_KEY] = str(error)


def bind_widget(name: str, value: Any, change: ScenarioChange) -> dict[str, Any]:
    """Return arguments for a widget that displays `value` and passes user input to `change`."""
    return bind_value(f"simulator:{name}", value, lambda new: apply_change(change, new))


def bind_field(scenario: Scenario, field: str) -> dict[str, Any]:
    return bind_widget(
        field, getattr(scenario, field), lambda current, value: current.copy_with(**{field: value})
    )


def _load_base() -> Scenario:
    return find_scenario(get_workspace(), get_base_name())


def _apply_url_edits(base: Scenario) -> Scenario:
    scenario = apply_scenario_diff(base, get_url_state("edits"))
    shock = get_url_state("shock")
    return scenario.copy_with(shock=shock == "1") if shock else scenario
