"""Simulator page: a retention plan within a budget, and its expected return."""

import streamlit as st

from churnviz.retention.campaigns.pooling import get_pooled_effects
from churnviz.retention.planning import planner
from churnviz.retention.planning.tiers import compare_tiers
from churnviz.ui.shell.page import render_tabs, start_page
from churnviz.ui.simulator import actions, controls, details, results, sharing, state, tiers
from churnviz.ui.widgets.fairness import render_fairness_flag, render_selection_fairness

run = start_page("Simulator")
notices = st.container()  # Always present, so that a warning moves no widget below it.
with notices:
    scenario = state.get_current_scenario()
    plan = planner.plan(run, scenario=scenario)
    results.render_summary(plan)

controls.render_presentation_toggle()
if state.is_presenting():
    results_column = st.container()
else:
    controls_column, results_column = st.columns([1, 2.6], gap="medium")
    with controls_column:
        controls.render_scenario_picker(scenario)
        controls.render_budget(plan)
        controls.render_tier_switches(scenario)
        controls.render_shock_toggle(plan)
        with (section := st.expander("Edit the actions", key="edit_actions", on_change="rerun")):
            if section.open:
                actions.render_action_editor(plan)
        with (section := st.expander("Value", key="edit_worth", on_change="rerun")):
            if section.open:
                controls.render_value_settings(plan)
        controls.render_reset_button()

with results_column:
    comparison = compare_tiers(plan, get_pooled_effects(run))
    tiers.render_tier_comparison(comparison)
    results.render_best_mix(comparison)
    render_fairness_flag(plan.fairness)
    sharing.render_outputs(run, scenario, plan)
    views = {
        "Budget": lambda: details.render_budget(plan),
        "By action": lambda: details.render_actions(plan),
        "Sensitivity": lambda: details.render_sensitivity(plan),
        "Payback": lambda: details.render_payback(plan),
        "Fairness": lambda: render_selection_fairness(plan.fairness, plan.scenario.currency),
        "The list": lambda: details.render_clients(run, plan),
        "The paper": lambda: details.render_paper_comparison(plan),
        "Compare scenarios": lambda: sharing.render_saved_scenarios(run, plan),
    }
    if state.is_presenting():  # These name clients, or delete scenarios.
        del views["The list"], views["Compare scenarios"]
    render_tabs(views, "plan_view")
