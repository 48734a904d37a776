"""Fill the shared caches of a large run in a background thread, so that first visits are quick."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from churnviz.errors import InputError
from churnviz.ui.shell.run_picker import open_cached_run
from churnviz.ui.widgets.tables import PAGE_ROW_COUNT
from churnviz.workspace.assignments import get_campaign_revision
from churnviz.workspace.documents.policy import ShockEffects
from churnviz.workspace.prerequisites import has_data
from churnviz.workspace.queries.client_index import get_stored_thresholds
from churnviz.workspace.queries.value import select_value_measure
from churnviz.workspace.risk_sources import SERVED
from churnviz.workspace.run import Run
from churnviz.workspace.runs import open_run
from churnviz.workspace.suppression import SuppressionPolicy
lazy from churnviz.retention.campaigns.cohort import list_measurable_campaigns
lazy from churnviz.retention.campaigns.pooling import get_pooled_effects
lazy from churnviz.retention.campaigns.realized_value import measure_realized_value
lazy from churnviz.retention.planning import comparisons, experiments, planner, tiers
lazy from churnviz.ui.campaigns.results import get_measurement
lazy from churnviz.ui.client import ego_network, search, similar_clients
lazy from churnviz.ui.models import fairness, study
lazy from churnviz.ui.overview import sections as overview
lazy from churnviz.ui.policy_shocks import sections as shocks
lazy from churnviz.ui.segments import communities, filters, summary
lazy from churnviz.ui.trends import retention
lazy from churnviz.workspace.queries import node_lookup
lazy from churnviz.workspace.queries.search import get_search_index
lazy from churnviz.workspace.queries.shocks import query_affected_nodes
lazy from churnviz.workspace.trends.attribution import explain_latest_change
lazy from churnviz.workspace.trends.flows import summarize_churn

MIN_CLIENT_COUNT = 100_000
"""A smaller run has no first visit that is slow enough to be worth the memory."""

_NO_NODES = np.empty(0, np.int32)
_seen_keys: set[str] = set()
_seen_lock, _warmup_lock = threading.Lock(), threading.Lock()


def start_default_warmup(workspace: Path) -> None:
    """Start for the default run. Opening it can wait for a lock, so that is in a thread too."""

    def open_and_start() -> None:
        with suppress(InputError):  # The pages report a missing or damaged run.
            start_warmup(open_cached_run(open_run(workspace).directory, SERVED))

    threading.Thread(target=open_and_start, name="warmup", daemon=True).start()


def start_warmup(run: Run) -> threading.Thread | None:
    """Start once for each run and risk source. A scoped run is skipped: there can be many."""
    with _seen_lock:
        if run.is_scoped or run.cache_key in _seen_keys:
            return None
        _seen_keys.add(run.cache_key)
    thread = threading.Thread(target=_warm_caches, args=[run], name="warmup", daemon=True)
    thread.start()
    return thread


def _warm_caches(run: Run) -> None:
    with _warmup_lock, suppress(InputError):
        if run.sql("SELECT count(*) FROM scores").iloc[0, 0] < MIN_CLIENT_COUNT:
            return
        for step in WARMUP_STEPS:
            try:
                step(run)
            except InputError:  # The page that needs the result reports it.
                continue
            except Exception:
                logging.getLogger(__name__).exception("%s failed for %r.", step.__name__, run)


def _warm_overview(run: Run) -> None:
    overview.get_totals(run)
    SuppressionPolicy.from_run(run).get_node_reasons(_NO_NODES)
    if has_data(run, "history"):
        overview.get_months(run)
        overview.get_backtest(run)
        overview.get_changed_nodes(run, True)
        overview.get_risk_changes(run, True, PAGE_ROW_COUNT + 1)


def _warm_segments(run: Run) -> None:
    index = filters.get_client_index(run)
    index.build_table(_NO_NODES, get_stored_thresholds(run))
    if "Branch" in index.fields.sources:
        index.fields.get_values("Branch")


def _warm_simulator(run: Run) -> None:
    plan = planner.plan(run)
    _ = tiers.compare_tiers(plan, get_pooled_effects(run)).curves, plan.fairness
    comparisons.get_budget_curve(plan.candidates)
    comparisons.compute_baselines(plan)
    experiments.rank_experiments(plan)
    node_lookup.get_segments(run, _NO_NODES)


def _warm_client(run: Run) -> None:
    search.get_riskiest_id(run)
    for date in ego_network.get_stored_dates(run)[-2:]:
        node_lookup.get_node_edges(run, date, _NO_NODES)
    node_lookup.get_node_details(run, run.manifest.as_of, select_value_measure(run), _NO_NODES)


def _warm_trends(run: Run) -> None:
    summarize_churn(run, "month")
    explain_latest_change(run, "month")
    retention.get_curves(run, None)


def _warm_campaigns(run: Run) -> None:
    for campaign in list_measurable_campaigns(run)[:1]:
        get_measurement(run, campaign.name, get_campaign_revision(run.workspace))
    measure_realized_value(run)


def _warm_shocks(run: Run) -> None:
    if isinstance(shocks.get_shock_analysis(run), ShockEffects):
        shocks.get_shock_forecast(run)
        query_affected_nodes(run, 0, 1)
        shocks.get_segment_rates(run)


def _warm_other_tabs(run: Run) -> None:
    thresholds, value = get_stored_thresholds(run), select_value_measure(run)
    summary.get_drivers(run, thresholds, ())
    fairness.get_fairness(run)
    if has_data(run, "links"):
        communities.get_communities(run, value)
        communities.get_hubs(run, thresholds, value)
    if run.has("embeddings"):
        study.get_client_map(run)
        similar_clients.get_labelled_embeddings(run)
    get_search_index(run.directory)


WARMUP_STEPS: tuple[Callable[[Run], None], ...] = (
    _warm_overview,
    _warm_segments,
    _warm_simulator,
    _warm_client,
    _warm_trends,
    _warm_campaigns,
    _warm_shocks,
    _warm_other_tabs,
)
"""The most visited first. Each must pass the arguments that its page does, to share its results."""
