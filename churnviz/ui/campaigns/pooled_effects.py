"""Each action's effect learned from finished campaigns, the next experiment, and uplift."""

import pandas as pd
import streamlit as st

from churnviz.charts.campaigns import plot_qini_curve, plot_risk_reductions
from churnviz.formatting import format_list, format_percent, format_quantity
from churnviz.retention.campaigns import campaign_text, pooling, uplift_results
from churnviz.retention.campaigns.pooling import PooledEffect
from churnviz.retention.planning import planner
from churnviz.retention.planning.experiments import describe_next_experiment
from churnviz.ui.auth.access import check_editor
from churnviz.ui.auth.branches import check_all_branches
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.page import render_headline
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.job_progress import render_job
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.ui.widgets.text_tables import render_text_table
from churnviz.workspace.jobs import find_latest_job, start_job
from churnviz.workspace.run import Run
from churnviz.workspace.suppression import SuppressionPolicy


def render_pooled_effects(run: Run) -> None:
    actions = pooling.get_pooled_effects(run)
    if not actions:
        render_headline("No campaign with a fair hold-out had finished by the date of this data.")
        _render_next_experiment(run)
        return
    render_headline(
        _format_headline(actions),
        "The posterior mean and 95% interval, from a discounted prior and every finished campaign, "
        "adjusted for the frozen risks.",
    )
    effects = {
        pooled.action_name: (pooled.risk_reduction, pooled.verdict) for pooled in actions.values()
    }
    expected = {pooled.action_name: pooled.assumed_reduction for pooled in actions.values()}
    with st.card(
        "Each action, over all its campaigns",
        caption="Each campaign moves the estimate away from the assumption. Plans use these.",
    ):
        render_figure(plot_risk_reductions(effects, expected), "The learned cut for each action")
        render_text_table(campaign_text.build_pooled_table(actions), "Pooled results")
    _render_next_experiment(run)
    with st.card(
        "Who responds", caption="The riskiest clients are not always those whom an action keeps."
    ):
        if check_all_branches(run, "learn who responds"):
            _render_uplift(run, actions)


def _render_next_experiment(run: Run) -> None:
    if run.is_quarantined:
        return
    sentence, table = _get_experiments(
        run, pooling.get_evidence_revision(run), SuppressionPolicy.from_run(run)
    )
    with st.card("What to test next", caption="For the default plan, without a budget."):
        st.markdown(escape_markdown(sentence))
        if len(table):
            render_text_table(table, "Experiments by expected value of information")


@cache_per_run
def _get_experiments(
    run: Run, revision: object, policy: SuppressionPolicy
) -> tuple[str, pd.DataFrame]:
    plan = planner.plan(run)
    return describe_next_experiment(plan), campaign_text.build_experiments_table(plan)


def _format_headline(actions: dict[str, PooledEffect]) -> str:
    conclusive_texts = []
    for pooled_effect in actions.values():
        if pooled_effect.verdict != "inconclusive":
            reduction = pooled_effect.risk_reduction
            verb = "cuts" if reduction.value > 0 else "raises"
            conclusive_texts.append(
                f"{escape_markdown(pooled_effect.action_name)} {verb} churn by "
                f"{format_percent(abs(reduction.value))}"
            )
    campaigns_text = format_quantity(
        len({name for pooled_effect in actions.values() for name in pooled_effect.campaign_names}),
        "finished campaign",
    )
    return (
        f"Over {campaigns_text}, "
        f"{format_list(conclusive_texts[:3]) or 'no action has a clear effect yet'}."
    )


def _render_uplift(run: Run, actions: dict[str, PooledEffect]) -> None:
    for key, pooled_effect in actions.items():
        if stored := uplift_results.find_uplift(run, key, pooled_effect.campaign_names):
            evaluation = stored.evaluation
            st.markdown(
                f"**{escape_markdown(pooled_effect.action_name)}.** "
                f"{campaign_text.describe_uplift_evaluation(evaluation)}"
            )
            if evaluation.beats_risk and evaluation.drivers:
                st.caption(f"What tells most: {escape_markdown('; '.join(evaluation.drivers))}.")
            render_figure(
                plot_qini_curve(evaluation), "Qini curves on held-out clients", key=f"qini:{key}"
            )
    if not any(pooled_effect.can_learn_uplift for pooled_effect in actions.values()):
        max_churner_count = max(
            pooled_effect.expected_churner_count for pooled_effect in actions.values()
        )
        st.markdown(
            f"Learning this takes about {pooling.MIN_UPLIFT_CHURNER_COUNT} leavers in each arm of "
            f"one action. So far there are about {max_churner_count:.0f}."
        )
        return
    kind = f"uplift:{run.id}"
    job = find_latest_job(run.workspace, kind)
    if (job and render_job(job) == "running") or not check_editor("learn who responds"):
        return
    if st.button("Learn who responds", icon=":material/model_training:"):
        command = ["campaign", "learn", "--workspace", str(run.workspace), "--run", run.id]
        start_job(run.workspace, command, kind=kind, title="Learning who responds")
        st.rerun()
