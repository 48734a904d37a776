"""The card that selects the churn rule and the currency, and starts a build."""

from datetime import date

import streamlit as st

from churnviz.charts.data_profile import (
    plot_churn_rates,
)
from churnviz.data.profile_document import ProfileWithRules
from churnviz.errors import InputError
from churnviz.formatting import format_percent
from churnviz.ui.auth.access import check_editor, is_editor
from churnviz.ui.data.jobs import is_busy, start_build, start_scoring
from churnviz.ui.data.selection import list_dataset_runs
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace.datasets import WorkspaceDataset

_RULE_LABELS = {
    "closure": "Closing",
    "flag": "A churn flag",
    "absence": "Missing a snapshot",
    "inactivity": "Going silent",
}


def render_churn_rule(data: WorkspaceDataset, profile: ProfileWithRules) -> None:
    settings = data.read_settings()
    rules = {(rule.rule, rule.period): rule for rule in profile.rules}
    kinds = list(dict.fromkeys(kind for kind, _ in rules))
    kind = settings.churn.rule if settings.churn.rule in kinds else kinds[0]
    calendar = settings.churn.overrides.calendar
    period = calendar.describe() if calendar else profile.default_periods[kind]

    def save_rule(**changes: object) -> None:
        if is_editor():
            churn = settings.churn.model_copy(update={"rule": kind, **changes})
            data.save_settings(data.read_settings().model_copy(update={"churn": churn}))

    def save_period() -> None:
        rule = rules[kind, st.session_state["rule_period"]]
        save_rule(days=None if rule.months else rule.days, months=rule.months)

    is_flat = profile.churn.is_undated
    st.session_state["rule_kind"], st.session_state["rule_period"] = kind, period
    with st.card("What counts as leaving", icon=":material/logout:"):
        controls, chart_column = st.columns([2, 3], gap="large")
        with controls.container(horizontal=True):
            st.segmented_control(
                "Leaving is",
                kinds,
                format_func=lambda name: _RULE_LABELS["flag" if is_flat else name],
                required=True,
                key="rule_kind",
                on_change=lambda: save_rule(
                    rule=st.session_state["rule_kind"], days=None, months=None
                ),
                disabled=not is_editor(),
                help="Closing needs closing dates in the clients or the accounts. A flag and a "
                "missing snapshot need snapshots, and going silent needs events.",
            )
            st.selectbox(
                "Period",
                [length for rule_kind, length in rules if rule_kind == kind],
                key="rule_period",
                on_change=save_period,
                disabled=not is_editor(),
                width=130,
                help="A month is a calendar month.",
            )
            _render_currency(data)
        rule = rules[kind, period]
        with controls:
            if (periods := rule.periods) and is_flat:
                chart_column.info(
                    f"**{format_percent(periods[0].left / periods[0].at_risk)}** of clients left, "
                    "but the table does not say over how long. Set **Period** to the time that it "
                    f"covers: risks and plans will assume {period}.",
                    icon=":material/schedule:",
                )
            elif periods:
                churned_count = sum(period.left for period in periods)
                at_risk_count = sum(period.at_risk for period in periods)
                st.markdown(
                    f"A leaver {rule.meaning}. In an average period that is "
                    f"**{format_percent(churned_count / at_risk_count)}** of clients."
                )
            for note in rule.notes:
                st.warning(escape_markdown(note), icon=":material/warning:")
            if check_editor("build"):
                _render_build_controls(data, profile, can_build=rule.can_build)
        if periods and not is_flat:
            with chart_column:
                st.caption("Share of clients who left, in each finished period")
                render_figure(plot_churn_rates(periods), "The churn rate in each period")


def _render_currency(data: WorkspaceDataset) -> None:
    def save_currency() -> None:
        if not is_editor():
            return
        changes = {"currency": st.session_state["data_currency"].strip()}
        try:
            data.save_settings(data.read_settings().model_copy(update=changes))
        except InputError:
            st.session_state["is_currency_invalid"] = True

    st.session_state["data_currency"] = data.read_settings().currency
    st.text_input(
        "Currency", key="data_currency", on_change=save_currency, disabled=not is_editor(),
        max_chars=5, width=110, help="Of every amount, from the next build or re-score on.",
    )  # fmt: skip
    if st.session_state.pop("is_currency_invalid", False):
        st.error("Write the currency as a symbol or in letters, such as £ or CHF.")


def _render_build_controls(
    data: WorkspaceDataset, profile: ProfileWithRules, can_build: bool
) -> None:
    latest, is_flat = date.fromisoformat(profile.as_of), profile.churn.is_undated
    with st.container(horizontal=True, vertical_alignment="bottom"):
        selected_date = st.date_input(
            "As of",
            latest,
            min_value=None if is_flat else date.fromisoformat(profile.first[:10]),
            max_value=latest,
            key=f"as_of:{data.key}:{latest}",
            persist_state="session",
            help="The date of the export."
            if is_flat
            else "Only what happened before this day is used.",
            width=120,
        )
        as_of = None if selected_date in (latest, None) else str(selected_date)
        has_running_job = is_busy(data)
        if st.button("Build", type="primary", disabled=has_running_job or not can_build):
            start_build(data, as_of)
            st.rerun()
        help_text = "Score with the models of this data set's newest run, without training."
        if list_dataset_runs(data) and st.button(
            "Re-score", help=help_text, disabled=has_running_job
        ):
            start_scoring(data, as_of)
            st.rerun()
