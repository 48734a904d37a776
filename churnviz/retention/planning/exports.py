"""A plan's exports: the client list and the workbook."""

import pandas as pd

from churnviz.retention.campaigns.pooling import get_pooled_effects
from churnviz.retention.planning import plan_text
from churnviz.retention.planning.result import Plan
from churnviz.retention.planning.tables import build_plan_sheets
from churnviz.retention.planning.tier_text import build_tier_sheets
from churnviz.retention.planning.tiers import compare_tiers
from churnviz.workspace.export import add_export_metadata
from churnviz.workspace.queries.node_lookup import get_reasons, get_segments
from churnviz.workspace.run import Run


def build_plan_client_list(run: Run, plan: Plan, limit: int | None = None) -> pd.DataFrame:
    """Return the plan's clients in rank order, with `node`, `segment` and `reasons`."""
    clients = plan.clients[:limit]
    nodes, leading = clients["node"].to_numpy(), ["node", "client_id", "action", "cost", "saved"]
    table = clients[[*leading, *clients.columns.drop(leading)]].assign(
        segment=get_segments(run, nodes), reasons=get_reasons(run, nodes)
    )
    what_if = plan_text.describe_supposed_shock(plan)
    return table.assign(what_if=what_if) if what_if else table


def build_plan_workbook(run: Run, plan: Plan) -> dict[str, pd.DataFrame]:
    scenario = plan.scenario
    metadata = {
        "Scenario": scenario.name,
        "Answer": plan_text.format_headline(plan),
        "How sure": plan_text.format_caveat(plan),
        "What-if": plan_text.describe_supposed_shock(plan),
        "Left out": plan_text.describe_suppressed(plan),
        "Budget": "no limit" if scenario.budget is None else scenario.budget,
        "Currency": scenario.currency,
        "Cost if every payout is claimed": plan.total.max_cost,
        "Net value in the first year": plan.first_year_net,
        "A year": plan_text.describe_year(plan),
        "Testing": plan_text.describe_exploration(plan),
        "Payback": plan_text.describe_payback(plan),
        "Run": run.id,
    }
    provenance = add_export_metadata(run, pd.DataFrame(index=[0])).iloc[0]
    metadata |= {
        str(name).replace("_", " ").capitalize(): value for name, value in provenance.items()
    }
    summary = pd.DataFrame(
        [row for row in metadata.items() if row[1] != ""], columns=["Item", "Value"]
    )
    tier_sheets = build_tier_sheets(compare_tiers(plan, get_pooled_effects(run)))
    return {"Summary": summary, **tier_sheets, **build_plan_sheets(plan)}
