"""Output formatting for `churnviz campaign`."""

from pathlib import Path
from typing import Any

import pandas as pd

from churnviz.cli.text_output import format_data_footer, list_fairness_blocks, print_blocks
from churnviz.data.timestamps import format_iso_date
from churnviz.formatting import format_quantity
from churnviz.retention.campaigns import campaign_text, records
from churnviz.retention.campaigns.churn_effect import serialize_churn_effect
from churnviz.retention.campaigns.draft import CampaignDraft
from churnviz.retention.campaigns.measurement import CampaignMeasurement
from churnviz.retention.campaigns.pooling import PooledEffect
from churnviz.retention.campaigns.records import Campaign
from churnviz.retention.currency import MoneyFormatter
from churnviz.retention.planning.experiments import describe_next_experiment, rank_experiments
from churnviz.retention.planning.result import Plan
from churnviz.workspace.run import Run


def summarize_campaign(campaign: Campaign) -> dict[str, Any]:
    return {
        "name": campaign.name,
        "data": campaign.dataset_name,
        "run": campaign.run_id,
        "origin": campaign.origin,
        "start": format_iso_date(campaign.start),
        "treated": campaign.treated,
        "control": campaign.held_out,
        "actions": list(dict(campaign.actions)),
        "exclusions": dict(campaign.exclusions),
        "withdrawn": campaign.withdrawn,
        "notes": list(campaign.notes),
    }


def print_draft(draft: CampaignDraft, saved_name: str | None) -> None:
    summary = draft.to_summary()
    cost = MoneyFormatter(draft.scenario.currency).format_full(summary["cost"])
    assignment = (
        "whole communities where an action works through contacts"
        if draft.is_clustered
        else "by client"
    )
    print_blocks(
        f"{f'Froze {saved_name!r}' if saved_name else 'Not frozen'}: {summary['treated']:,} to "
        f"contact for {cost}, and {summary['control']:,} held out ({assignment}).",
        f"{draft.value_measure.qualify('Net value')}: {draft.value_measure.format(draft.net_value)}"
        f", forecast from {format_quantity(summary['saved'], 'save')}.",
        pd.DataFrame(
            draft.exclusions.items(), columns=["Excluded", f"Of {draft.considered_count:,}"]
        ),
        campaign_text.describe_holdouts(draft),
        campaign_text.describe_power(draft),
        *draft.notes,
        *list_fairness_blocks(draft.fairness, draft.scenario.currency, "The list"),
    )


def print_measurement(run: Run, result: CampaignMeasurement) -> None:
    money = MoneyFormatter(result.value_measure.currency)
    effects = {dict(result.campaign.actions)[key]: effect for key, effect in result.actions.items()}
    if result.overall and len(result.campaign.actions) > 1:
        effects["All together"] = result.overall
    print_blocks(
        result.message,
        result.payback_message,
        campaign_text.build_effects_table(effects, result.value_measure),
        campaign_text.build_side_effects_table(result.side_effects, money),
        campaign_text.build_balance_table(result.balance),
        *result.notes,
        format_data_footer(run.manifest),
    )


def summarize_pooled_effects(actions: dict[str, PooledEffect], plan: Plan) -> dict[str, Any]:
    """`cut` is the posterior's. `observed_cut` and the other figures compare the arms alone."""
    rows = []
    for key, pooled in actions.items():
        observed = serialize_churn_effect(pooled.result)
        rows.append(
            {"action": key, "campaigns": pooled.campaign_names}
            | observed
            | {
                "enough": not pooled.posterior.is_prior_dominant,
                "verdict": pooled.verdict,
                "cut": pooled.posterior.mean,
                "cut_range": pooled.posterior.bounds,
                "assumed_cut": pooled.assumed_reduction,
                "observed_cut": observed["cut"],
                "observed_cut_range": observed["cut_range"],
            }
        )
    experiments = [
        {
            "action": proposal.action.key,
            "value_share": proposal.value_share,
            "information_value": proposal.information_value,
            "client_count": proposal.client_count,
            "period_count": proposal.period_count,
        }
        for proposal in rank_experiments(plan)
    ]
    sentence = describe_next_experiment(plan)
    return {"actions": rows, "next_experiment": sentence, "experiments": experiments}


def print_pooled_effects(actions: dict[str, PooledEffect], plan: Plan) -> None:
    print_blocks(
        campaign_text.build_pooled_table(actions)
        if actions
        else "No campaign on this data has finished with a fair hold-out.",
        describe_next_experiment(plan),
        campaign_text.build_experiments_table(plan),
    )


def print_campaigns(workspace: Path, campaigns: list[Campaign]) -> None:
    table = pd.DataFrame(
        {
            "Name": campaign.name + " (withdrawn)" * campaign.withdrawn,
            "Data": campaign.dataset_name,
            "Start": format_iso_date(campaign.start),
            "Treated": f"{campaign.treated:,}",
            "Held out": f"{campaign.held_out:,}",
            "By": records.read_campaign_log(workspace, campaign)[0]["who"],
        }
        for campaign in campaigns
    )
    print_blocks(table if campaigns else f"There is no campaign in {workspace}.")
