"""Build a plan from a run and a scenario."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from pathlib import Path

from churnviz import DEFAULT_WORKSPACE
from churnviz.retention.campaigns import pooling as campaign_evidence
from churnviz.retention.planning.candidates import OfferCandidates
from churnviz.retention.planning.evidence import NO_EVIDENCE, CampaignEvidence
from churnviz.retention.planning.forecast import get_forecast
from churnviz.retention.planning.portfolio import ClientPortfolio
from churnviz.retention.planning.portfolio_reader import read_portfolio
from churnviz.retention.planning.result import Plan
from churnviz.retention.planning.saved_scenarios import find_scenario
from churnviz.retention.planning.scenario import Scenario
from churnviz.retention.presets import BEST
from churnviz.workspace.caching import shared_cache
from churnviz.workspace.run import Run
from churnviz.workspace.runs import open_run
from churnviz.workspace.suppression import SuppressionPolicy


def plan(
    run: Run | str | Path = DEFAULT_WORKSPACE,
    budget: float | None = None,
    scenario: Scenario | str | None = None,
    *,
    exclude: Iterable[str] = (),
    only: Iterable[str] | None = None,
) -> Plan:
    """Return the optimal plan for a run, or for the default run of a workspace.

    `scenario` may name a saved one or a preset (`best`, `cautious`, `paper`), and `budget` replaces
    its budget. Clients in `exclude`, outside `only` or suppressed by the workspace's
    `SuppressionPolicy` are not contacted.
    """
    if not isinstance(run, Run):
        run = open_run(run)
    run.require_approved()
    if isinstance(scenario, str):
        scenario = find_scenario(run.workspace, scenario)
    scenario = scenario or BEST
    if budget is not None:
        scenario = scenario.copy_with(budget=budget)
    policy = SuppressionPolicy.from_run(
        run, include_probably_gone=scenario.include_gone, suppression_list=frozenset(exclude)
    )
    return plan_with_policy(run, scenario, policy, None if only is None else frozenset(only))


def plan_with_policy(
    run: Run, scenario: Scenario, policy: SuppressionPolicy, only: frozenset[str] | None
) -> Plan:
    """Return the optimal plan for the clients of `run` whom `policy` does not suppress."""
    evidence = _load_evidence(
        run.directory, run.risk_source, campaign_evidence.get_evidence_revision(run)
    )
    scenario = scenario.with_currency(run.manifest.currency)
    return plan_portfolio(_apply_policy(read_portfolio(run), policy), scenario, evidence, only)


def plan_portfolio(
    portfolio: ClientPortfolio,
    scenario: Scenario,
    evidence: CampaignEvidence = NO_EVIDENCE,
    only: frozenset[str] | None = None,
) -> Plan:
    evidence = evidence if scenario.use_measured else NO_EVIDENCE
    scenario = evidence.apply_to(scenario)
    # Omit fields that affect no offer from the cache key, so that the budget slider is fast.
    cache_scenario = scenario.copy_with(budget=None, name=BEST.name, currency="")
    return _select_plan(scenario, _get_candidates(portfolio, cache_scenario, evidence, only))


@shared_cache(3)
def _select_plan(scenario: Scenario, candidates: OfferCandidates) -> Plan:
    return Plan(scenario, candidates, candidates.select_best_rows(scenario.budget))


@shared_cache(4)
def _apply_policy(portfolio: ClientPortfolio, policy: SuppressionPolicy) -> ClientPortfolio:
    return replace(portfolio, suppression_reason=policy.get_node_reasons(portfolio.node))


@shared_cache(3)
def _load_evidence(run_directory: Path, risk_source: str, _revision: Hashable) -> CampaignEvidence:
    run = Run(run_directory, risk_source)
    effects = campaign_evidence.get_pooled_effects(run)
    uplift = {
        key: reductions.reindex(read_portfolio(run).client_id).to_numpy()
        for key, reductions in campaign_evidence.load_learned_uplift(run).items()
    }
    return CampaignEvidence({key: effect.posterior for key, effect in effects.items()}, uplift)


@shared_cache(2)
def _get_candidates(
    portfolio: ClientPortfolio,
    scenario: Scenario,
    evidence: CampaignEvidence,
    only: frozenset[str] | None,
) -> OfferCandidates:
    # The forecast's key omits actions, so editing one keeps the risks and other audiences cached.
    return OfferCandidates(
        get_forecast(portfolio, scenario.copy_with(actions=(), tiers_off=()), only),
        scenario.active_actions,
        evidence,
    )
