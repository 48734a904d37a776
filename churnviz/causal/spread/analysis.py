"""Runs the spread checks on a data set and decides the verdict."""

from dataclasses import replace

import numpy as np

from churnviz.causal.spread.breakdowns import compute_breakdowns, compute_period_homophily
from churnviz.causal.spread.checks import run_rewiring_check, run_stratified_checks
from churnviz.causal.spread.contacts import ContactPairs
from churnviz.causal.spread.messages import describe_verdict, list_caveats
from churnviz.causal.spread.periods import SpreadPeriods, choose_default_calendar
from churnviz.causal.spread.statistics import PeriodOutcomes
from churnviz.data.calendar import Calendar
from churnviz.data.dataset import Dataset
from churnviz.errors import InputError
from churnviz.progress import ProgressCallback, ignore_progress, scale_progress
from churnviz.workspace.documents.network import SpreadAnalysis
from churnviz.workspace.spread_settings import SpreadSettings

MIN_EXITS = 50
MIN_EXPECTED_EXITS = 10
MIN_REWIRED_FRACTION = 0.5


def analyse_spread(
    data: Dataset, settings: SpreadSettings, progress: ProgressCallback = ignore_progress
) -> SpreadAnalysis:
    return analyse_periods(build_periods(data, settings), settings, progress)


def build_periods(data: Dataset, settings: SpreadSettings) -> SpreadPeriods:
    days = settings.period_days
    return SpreadPeriods(data, Calendar(days) if days else choose_default_calendar(data))


def analyse_periods(
    periods: SpreadPeriods, settings: SpreadSettings, progress: ProgressCallback
) -> SpreadAnalysis:
    progress(0.0, "Finding who left after a contact did")
    days = None if periods.calendar.months else periods.calendar.days
    analysis = SpreadAnalysis(
        settings=replace(settings, period_days=days),
        periods=periods.count,
        start=periods.bounds[0],
        stop=periods.bounds[-1],
        exits=np.bitwise_count(periods.churned).sum(),
    )
    kind = _get_kind_index(periods.data, settings.kind)
    if periods.data.links.empty:
        analysis = analysis.copy_with(lacking="links")
    elif periods.count < 2:
        analysis = analysis.copy_with(lacking="periods")
    else:
        analysis = _add_measurements(analysis, periods, kind, progress)
    progress(1.0, "Done")
    notes = list_caveats(analysis, periods.data.rule)
    if gap_count := periods.gap_bits.bit_count():
        notes.append(f"A gap in the data excludes {gap_count} of the {periods.count} periods.")
    return analysis.copy_with(sentence=describe_verdict(analysis), notes=notes)


def _add_measurements(
    analysis: SpreadAnalysis, periods: SpreadPeriods, kind: int | None, progress: ProgressCallback
) -> SpreadAnalysis:
    settings = analysis.settings
    outcomes = PeriodOutcomes(periods.present, periods.churned, periods.count)
    # Static links, such as households, may all be dated long before the first exit.
    for lasting in (False, True):
        contacts = ContactPairs(periods, kind, settings.min_strength, lasting)
        exposed = contacts.find_exposed(periods.churned)
        lagged = outcomes.compute_lift(exposed << 1)
        if has_enough := max(lagged.expected, lagged.left / 2) >= MIN_EXPECTED_EXITS:
            break
    analysis = analysis.copy_with(
        lift=lagged.lift,
        lagged=lagged,
        same_period=outcomes.compute_lift(exposed),
        homophily=compute_period_homophily(contacts),
        lasting_links=lasting,
    )
    if analysis.exits < MIN_EXITS:
        return analysis.copy_with(lacking="exits")
    if not has_enough:
        return analysis.copy_with(lacking="contacts")

    analysis = analysis.copy_with(by=compute_breakdowns(contacts, outcomes))
    rewired = run_rewiring_check(
        contacts, settings.draws, settings.seed, scale_progress(progress, 0.15, 0.7)
    )
    if rewired.moved < MIN_REWIRED_FRACTION or rewired.p is None:
        return analysis.copy_with(lacking="room")
    is_filtered = kind is not None or settings.min_strength > 1
    all_contacts = ContactPairs(periods, lasting=lasting) if is_filtered else contacts
    matched, within = run_stratified_checks(
        contacts, all_contacts, exposed << 1, settings.seed, scale_progress(progress, 0.7, 1)
    )
    severity = ("not passed", "too little data", "passed")
    weakest = min(within, key=lambda check: (severity.index(check.outcome), check.lift or 0))
    verdict = _decide_verdict(rewired.outcome, matched.outcome, weakest.outcome)
    analysis = analysis.copy_with(
        verdict=verdict,
        rewired_lift=rewired.lift,
        rewired=rewired,
        like_with_like=matched,
        within_communities=weakest.copy_with(resolutions=within),
    )
    if verdict == "too_little_data":
        return analysis.copy_with(lacking="power")
    return analysis.copy_with(
        adjusted_lift=weakest.lift, adjusted_low=weakest.low, adjusted_high=weakest.high
    )


def _decide_verdict(rewired: str, matched: str, within: str) -> str:
    """Return the verdict for the `outcome` of each check."""
    if "not passed" in (rewired, matched):
        return "none"
    if "too little data" in (rewired, matched, within):
        return "too_little_data"
    return "spreading" if within == "passed" else "clustered"


def _get_kind_index(data: Dataset, name: str | None) -> int | None:
    if name is None:
        return None
    if name not in data.metadata.link_kinds:
        kinds = ", ".join(f"'{kind}'" for kind in data.metadata.link_kinds) or "none"
        raise InputError(f"The data has no links of the kind '{name}'. Its kinds are: {kinds}.")
    return data.metadata.link_kinds.index(name)
