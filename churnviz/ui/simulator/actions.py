"""Editor for a scenario's built-in and custom actions."""

from typing import Any

import streamlit as st

from churnviz.retention.planning.plan_text import format_risk_reduction
from churnviz.retention.planning.result import Plan
from churnviz.retention.planning.scenario import TIERS, Action, Scenario
from churnviz.retention.planning.scenario_diff import add_custom_action
from churnviz.retention.planning.tables import AUDIENCE_LABELS, CAUSE_LABELS, FIELD_LABELS
from churnviz.retention.presets import BEST
from churnviz.ui.simulator import state
from churnviz.ui.widgets.markdown import escape_markdown, format_badge

_SOURCE_BADGES = {
    "quoted": ":violet-badge[quoted]",
    "assumed": ":orange-badge[assumed]",
    "measured": ":green-badge[measured]",
}
_AUDIENCE_FIELDS = {
    "anyone": ("min_risk", "min_assets"),
    "hubs": ("min_risk", "min_contacts", "min_referred"),
    "hub_referrals": ("min_risk", "min_contacts"),
    "communities": ("min_risk", "min_members", "min_inside", "min_staying"),
    "shock_sensitive": ("min_risk", "min_impact"),
}
_RISK_LABELS = {"hub_referrals": "Hub’s risk at least", "communities": "Mean risk at least"}
_HELP = {
    "cost": "Paid for everyone who is offered it, whether or not they take it up.",
    "payout": "Paid on top, when the action ends, to those who claim it.",
    "days": "Sets when the payout falls due. Saves are counted for one period, however long.",
    "capacity": "The most clients who can get it.",
}
_SELECTED_ACTION_KEY = "simulator:action"


def render_action_editor(plan: Plan) -> None:
    actions = {action.key: action for action in plan.scenario.actions}
    if st.session_state.get(_SELECTED_ACTION_KEY) not in actions:
        costs = {action: totals.cost for action, totals in plan.by_action.items() if action.tier}
        costliest = max(costs, key=costs.__getitem__, default=None)
        st.session_state[_SELECTED_ACTION_KEY] = (
            costliest.key if costliest else next(iter(actions), None)
        )
    key = st.selectbox(
        "Action",
        actions,
        format_func=lambda key: actions[key].name,
        key=_SELECTED_ACTION_KEY,
        label_visibility="collapsed",
    )
    if key is not None:
        _render_fields(actions[key])
    _render_new_action_form()


def _render_fields(action: Action) -> None:
    st.caption(f"{AUDIENCE_LABELS[action.audience]}. Cuts {CAUSE_LABELS[action.acts_on]}.")
    st.toggle("On offer", **_bind_field(action, "enabled"))
    if action.cut_range is None:
        _render_percent_slider(action, "cut")
    else:
        reduction = format_risk_reduction(action.cut, action.cut_range)
        st.markdown(
            f"Cut in churn: **{reduction}** {format_badge(action.get_source('cut'))}",
            help="To try another figure, switch off measured effects under Value.",
        )
    _render_number_input(action, "cost", 0.0, step=5.0)
    _render_number_input(action, "capacity", 0, step=10, placeholder="No limit")
    for field in _AUDIENCE_FIELDS[action.audience]:
        if field in ("min_risk", "min_inside", "min_staying"):
            _render_percent_slider(action, field)
        elif field == "min_impact":
            st.slider(
                _format_label(action, field), 0.0, 1.0, step=0.05, **_bind_field(action, field)
            )
        elif field == "min_assets":
            _render_number_input(action, field, 0.0, step=10_000.0)
        elif field == "min_contacts":
            _render_number_input(action, field, 1, placeholder="As in the segments")
        else:
            _render_number_input(action, field, 0)
    _render_number_input(action, "payout", 0.0, step=5.0)
    if action.payout:
        _render_percent_slider(action, "payout_chance")
    _render_number_input(action, "days", 1, step=10)
    if all(action.key != preset_action.key for preset_action in BEST.actions):

        def remove_action(current: Scenario, _: None) -> Scenario:
            return current.copy_with(
                actions=[other for other in current.actions if other.key != action.key]
            )

        st.button(
            f"Remove {escape_markdown(action.name)}",
            on_click=state.apply_change,
            args=(remove_action,),
        )


def _format_label(action: Action, field: str) -> str:
    label = _RISK_LABELS.get(action.audience) if field == "min_risk" else None
    has_badge = field in ("cut", "cost") or getattr(action, field)
    return (
        f"{label or FIELD_LABELS[field]} "
        f"{_SOURCE_BADGES[action.get_source(field)] * bool(has_badge)}"
    )


def _bind_field(action: Action, field: str, scale: int | None = None) -> dict[str, Any]:
    def set_field(current: Scenario, value: Any) -> Scenario:
        return current.with_action(action.key, **{field: value / scale if scale else value})

    value = getattr(action, field)
    return state.bind_widget(
        f"{action.key}:{field}", round(value * scale, 4) if scale else value, set_field
    )


def _render_percent_slider(action: Action, field: str) -> None:
    min_value = min(getattr(action, field) * 100, 0.0)
    st.slider(
        _format_label(action, field),
        min_value,
        100.0,
        step=1.0,
        format="%g%%",
        **_bind_field(action, field, 100),
    )


def _render_number_input(
    action: Action, field: str, min_value: float, **widget_options: Any
) -> None:
    is_optional = "placeholder" in widget_options
    st.number_input(
        _format_label(action, field),
        min_value,
        value=None if is_optional else "min",
        help=_HELP.get(field),
        format="%.10g" if isinstance(min_value, float) else None,
        **widget_options,
        **_bind_field(action, field),
    )


def _render_new_action_form() -> None:
    def add_action(current: Scenario, _: None) -> Scenario:
        form_values = {name: st.session_state[f"new_action:{name}"] for name in _NEW_ACTION_FIELDS}
        scenario = add_custom_action(current, **form_values | {"cut": form_values["cut"] / 100})
        st.session_state[_SELECTED_ACTION_KEY] = scenario.actions[-1].key
        return scenario

    with st.expander("Add your own", icon=":material/add:"), st.form("new_action", border=False):
        st.text_input("Name of the action", max_chars=60, key="new_action:name")
        st.selectbox("Tier", (1, 2, 3), format_func=TIERS.__getitem__, key="new_action:tier")
        st.selectbox(
            "Offered to",
            [name for name in AUDIENCE_LABELS if name != "communities"],
            format_func=AUDIENCE_LABELS.__getitem__,
            key="new_action:audience",
        )
        st.number_input("Its cut in churn, %", 0.0, 100.0, 10.0, 1.0, "%g", key="new_action:cut")
        st.number_input(
            "Its cost for each offer", 0.0, None, 25.0, 5.0, "%g", key="new_action:cost"
        )
        st.form_submit_button(
            "Add the action", type="primary", on_click=state.apply_change, args=(add_action,)
        )


_NEW_ACTION_FIELDS = ("name", "tier", "audience", "cut", "cost")
