"""The campaign draft, stored in the URL, and the buttons that start one from other pages."""

from datetime import date
from typing import Annotated, Any

import streamlit as st
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from churnviz.errors import InputError
from churnviz.retention.campaigns.draft import COOLDOWN_DAYS
from churnviz.retention.campaigns.worklists import MAX_CALLS_PER_DAY, MAX_WORKING_DAYS
from churnviz.retention.planning.scenario import Scenario
from churnviz.retention.planning.scenario_diff import apply_scenario_diff, encode_scenario_diff
from churnviz.retention.presets import BEST
from churnviz.ui.auth.access import is_editor
from churnviz.ui.shell.url_state import get_url_state, navigate_to, set_url_state
from churnviz.ui.widgets.binding import bind_value
from churnviz.workspace.queries.client_index import ClientSelection

TAB_KEY = "campaigns_tab"
RESULTS_TAB, NEW_TAB = "Results", "New campaign"
MAX_BUDGET = 1e12
_PARAMETER = "draft"


class DraftState(BaseModel):
    """Every input of the New campaign tab, stored as JSON in one query parameter."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    edits: str = ""
    """How the scenario differs from `BEST`, apart from its budget."""
    selection: ClientSelection | None = None
    """The filters of a list from Segments. None lets the plan choose among all clients."""
    action: str | None = None
    budget: Annotated[float, Field(ge=0, le=MAX_BUDGET)] | None = None
    agents: str = ""
    """Comma-separated. If there are any, their capacity sizes the list in place of `budget`."""
    calls_per_day: Annotated[int, Field(ge=1, le=MAX_CALLS_PER_DAY)] = 20
    days: Annotated[int, Field(ge=1, le=MAX_WORKING_DAYS)] = 5
    holdout_percent: Annotated[int, Field(ge=5, le=50)] | None = None
    """None sizes each action's holdout by the uncertainty of its effect."""
    cooldown_days: Annotated[int, Field(ge=0, le=3650)] = COOLDOWN_DAYS
    start: date | None = None
    has_suppression_list: bool = False
    """A URL cannot hold the uploaded list, so this makes its absence detectable."""
    name: str = ""

    @property
    def scenario(self) -> Scenario:
        return apply_scenario_diff(BEST, self.edits)


def read_draft() -> DraftState:
    """Parse the URL's draft. If it is invalid, raise InputError; never fall back to the default."""
    try:
        state = DraftState.model_validate_json(get_url_state(_PARAMETER) or "{}")
        apply_scenario_diff(BEST, state.edits)
    except ValidationError, InputError:
        raise InputError("The draft in this link is damaged.") from None
    return state


def update_draft(**changes: Any) -> None:
    state = read_draft().model_copy(update=changes)
    set_url_state(_PARAMETER, state.model_dump_json(exclude_defaults=True))


def clear_draft() -> None:
    set_url_state(_PARAMETER, "")


def bind_draft_field(field: str, value: Any) -> dict[str, Any]:
    """Return arguments for a widget that displays `value` and writes to the draft's `field`."""
    return bind_value(f"campaign:{field}", value, lambda new: update_draft(**{field: new}))


def render_plan_draft_button(scenario: Scenario) -> None:
    edits = encode_scenario_diff(BEST, scenario.copy_with(budget=BEST.budget))
    _render_draft_button(DraftState(edits=edits, budget=scenario.budget))


def render_list_draft_button(selection: ClientSelection) -> None:
    _render_draft_button(DraftState(selection=selection))


def open_campaign(name: str, message: str) -> None:
    """From a callback, select campaign `name` on the Results tab and queue `message`."""
    st.session_state[TAB_KEY] = RESULTS_TAB
    set_url_state("campaign", name)
    st.session_state["campaign:message"] = message


def render_pending_message() -> None:
    """Render the message queued by `open_campaign`, since a dialog's callback cannot render."""
    if message := st.session_state.pop("campaign:message", None):
        st.toast(message, icon=":material/check_circle:", duration="long")


def _render_draft_button(state: DraftState) -> None:
    help_text = "Freeze this list with a hold-out, to measure it later."
    if st.button(
        "Make a campaign",
        icon=":material/campaign:",
        disabled=not is_editor(),
        help=help_text if is_editor() else "Only editors can create campaigns.",
    ):
        navigate_to(
            "campaigns",
            **{TAB_KEY: NEW_TAB, _PARAMETER: state.model_dump_json(exclude_defaults=True)},
        )
