"""Controls for the scenario, budget, shock and lifetime value settings."""

import math
from typing import Any

import streamlit as st

from churnviz.retention.currency import MoneyFormatter
from churnviz.retention.planning.margins import list_value_bases
from churnviz.retention.planning.result import Plan
from churnviz.retention.planning.saved_scenarios import find_scenario, list_saved_scenarios
from churnviz.retention.planning.scenario import TIERS, Scenario
from churnviz.retention.presets import PRESETS, find_preset
from churnviz.ui.shell.url_state import get_workspace
from churnviz.ui.simulator import state
from churnviz.ui.widgets.binding import bind_value
from churnviz.ui.widgets.markdown import escape_markdown, format_badge

_BASIS_LABELS = {
    "annual_value": "Annual value, from your data",
    "assets": "A share of assets",
    "spend": "A share of spending",
    "flat": "The same for everyone",
}
_GOAL_LABELS = {"value": "Net value", "saves": "Clients saved"}
_PRESETS_HELP = (
    "**Best within a budget** gives each client the action that gains most. **Cautious** halves "
    "every unmeasured effect and counts two years. **The paper’s rules** apply its thresholds, "
    "whether or not they pay."
)


def render_scenario_picker(scenario: Scenario) -> None:
    names = {key: preset.name for key, preset in PRESETS.items()}
    for saved in list_saved_scenarios(get_workspace()):
        # Format 1 allowed a preset's displayed name, and a select box needs distinct labels.
        names[saved.name] = saved.name + " (saved)" * bool(find_preset(saved.name))
    base = find_scenario(get_workspace(), state.get_base_name())
    base_key = next((key for key, preset in PRESETS.items() if preset is base), base.name)

    def handle_selection(selected: str) -> None:
        state.open_scenario(selected)
        if selected in PRESETS:  # Keep the budget, so that presets are comparable.
            preserved_fields = {"budget": scenario.budget, "currency": scenario.currency}
            state.set_scenario(
                PRESETS[selected].copy_with(shock=scenario.shock, **preserved_fields)
            )

    st.selectbox(
        "Scenario",
        names,
        format_func=names.__getitem__,
        help=_PRESETS_HELP,
        **bind_value("simulator:base", base_key, handle_selection),
    )


def render_budget(plan: Plan) -> None:
    budget, money = plan.scenario.budget, MoneyFormatter(plan.scenario.currency)
    max_budget = _round_up(max(plan.candidates.unlimited_cost * 1.1, budget or 0, 100))
    step = max_budget // 100 if max_budget >= 1_000 else 1
    slider_value = round(plan.cost if budget is None else budget)
    st.slider(
        "Budget",
        0,
        max_budget,
        step=step,
        format=f"{_escape_slider_prefix(money.prefix)}%,d",
        **state.bind_widget(
            "budget_slider", slider_value, lambda current, value: current.copy_with(budget=value)
        ),
    )
    st.number_input(
        "Exact budget",
        0.0,
        1e12,
        None,
        step=float(step),
        format="%.13g",
        placeholder="No limit set",
        label_visibility="collapsed",
        **state.bind_field(plan.scenario, "budget"),
    )


def render_presentation_toggle() -> None:
    st.toggle(
        "Presentation view",
        help="Hides the editing controls. The page's link keeps this view.",
        **bind_value("simulator:present", state.is_presenting(), state.set_presenting),
    )


def render_tier_switches(scenario: Scenario) -> None:
    def select_tiers(current: Scenario, tiers: list[int]) -> Scenario:
        return current.copy_with(tiers_off=sorted(TIERS.keys() - set(tiers)))

    enabled_tiers = [tier for tier in TIERS if tier not in scenario.tiers_off]
    st.pills(
        "Tiers in the mix",
        list(TIERS),
        selection_mode="multi",
        format_func=TIERS.__getitem__,
        **state.bind_widget("tiers", enabled_tiers, select_tiers),
    )


def render_shock_toggle(plan: Plan) -> None:
    portfolio = plan.candidates.forecast.portfolio
    st.toggle(
        "What-if: a shock",
        help="Re-scores every client as if a rate rise or the like came in this period.",
        **state.bind_field(plan.scenario, "shock"),
    )
    if portfolio.shock_now and not plan.scenario.shock:
        st.caption("This period follows a real shock.")
    if plan.scenario.shock and not portfolio.has_shock_estimates:
        rise_percent = round(plan.scenario.shock_rise * 100)
        st.slider(
            f"It raises every risk by {format_badge('assumed')}",
            0,
            max(200, rise_percent),
            format="%d%%",
            **state.bind_widget(
                "shock_rise",
                rise_percent,
                lambda current, value: current.copy_with(shock_rise=value / 100),
            ),
        )


def render_value_settings(plan: Plan) -> None:
    scenario, forecast = plan.scenario, plan.candidates.forecast
    settings, basis = scenario.worth, forecast.margins.basis

    def bind_setting(name: str, current_value: Any, scale: int | None = None) -> dict[str, Any]:
        def set_field(current: Scenario, value: Any) -> Scenario:
            return current.copy_with(
                worth=current.worth.copy_with(**{name: value / scale if scale else value})
            )

        return state.bind_widget(
            name, float(current_value * scale) if scale else current_value, set_field
        )

    st.selectbox(
        "Margin a year",
        list_value_bases(forecast.portfolio),
        format_func=_BASIS_LABELS.__getitem__,
        **bind_setting("basis", basis),
    )
    if basis == "flat":
        st.number_input(
            f"Margin {format_badge('assumed')}",
            0.0,
            step=50.0,
            format="%g",
            **bind_setting("flat_margin", settings.flat_margin, 1),
        )
    elif basis != "annual_value":
        name = f"{basis}_margin"
        st.number_input(
            f"Margin in % {format_badge('assumed')}",
            0.0,
            100.0,
            step=0.5,
            format="%g",
            **bind_setting(name, getattr(settings, name), 100),
        )
    st.slider(
        "Months counted", 1, max(120, settings.months), **bind_setting("months", settings.months)
    )
    st.slider(
        "Discount a year",
        0.0,
        max(30.0, settings.discount * 100),
        step=0.5,
        format="%.1f%%",
        **bind_setting("discount", settings.discount, 100),
    )
    st.radio(
        "Aim for the most",
        _GOAL_LABELS,
        format_func=_GOAL_LABELS.__getitem__,
        horizontal=True,
        help="Clients saved spends the budget even where that loses money.",
        **state.bind_field(scenario, "goal"),
    )
    st.toggle("Use effects measured in campaigns", **state.bind_field(scenario, "use_measured"))
    if forecast.portfolio.probably_gone.any():
        st.toggle("Include the probably gone", **state.bind_field(scenario, "include_gone"))


def render_reset_button() -> None:
    if state.is_edited():
        st.button(
            "Undo my changes",
            icon=":material/undo:",
            type="tertiary",
            on_click=state.open_scenario,
            args=(state.get_base_name(),),
        )


def _round_up(amount: float) -> int:
    """Round up to 1, 2 or 5 times a power of 10, so that the slider's range rarely changes."""
    unit = 10 ** math.floor(math.log10(amount))
    return next(unit * digit for digit in (1, 2, 5, 10) if unit * digit >= amount)


def _escape_slider_prefix(prefix: str) -> str:
    """Escape `prefix` for a slider format, which is parsed as printf and then as Markdown."""
    return escape_markdown(prefix.replace("%", "")) + " " * prefix[-1:].isspace()
