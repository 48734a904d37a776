"""Computes the report's values and renders its template."""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from churnviz import formatting
from churnviz.charts.axes import SvgAxis, SvgPlot, compute_ticks, format_percent_tick
from churnviz.charts.segments import get_segment_labels
from churnviz.charts.theme import SEGMENT_COLOURS, get_risk_colour
from churnviz.charts.tiers import TIER_COLOURS, create_tier_plot
from churnviz.data.timestamps import format_date
from churnviz.retention.campaigns.pooling import get_pooled_effects
from churnviz.retention.currency import MoneyFormatter
from churnviz.retention.planning import plan_text, tables, tier_text
from churnviz.retention.planning.comparisons import (
    compute_baselines,
    get_budget_curve,
    get_curve_peak,
    split_curve,
)
from churnviz.retention.planning.result import Plan
from churnviz.retention.planning.scenario import TIERS
from churnviz.retention.planning.sensitivity import (
    compute_break_even_reduction,
    compute_sensitivities,
)
from churnviz.retention.planning.tiers import compare_tiers
from churnviz.workspace.documents.model_comparison import ModelComparison
from churnviz.workspace.documents.network import SpreadAnalysis
from churnviz.workspace.fairness import text as fairness_text
from churnviz.workspace.risk_sources import EXTERNAL, SERVED
from churnviz.workspace.run import Run

_RISK_BANDS = (0, 0.02, 0.05, 0.1, 0.3, 0.7, 1)
_VERDICT_LABELS = {
    "spreading": "The evidence says yes",
    "clustered": "Not shown",
    "none": "No sign of it",
    "too_little_data": "Too little data to tell",
}


def render_report(run: Run, plan: Plan) -> str:
    """Return the report's HTML, which identifies no client."""
    run.require_approved()
    money = MoneyFormatter(plan.scenario.currency)
    network = SpreadAnalysis.read(run) if run.has("network") else None
    alternatives = compute_baselines(plan) if plan.cost else []
    net_values = [0, *(baseline.net_value for baseline in alternatives), plan.net_value]
    return (
        create_environment()
        .get_template("report.html")
        .render(
            run=run,
            date=format_date(run.manifest.as_of),
            plan=plan,
            money=money,
            tiers=compare_tiers(plan, get_pooled_effects(run)),
            risk=_summarise_risk(run, plan),
            network=network,
            verdict_title=network and _VERDICT_LABELS[network.verdict],
            curve=_build_budget_chart(plan, money),
            others=alternatives,
            lowest=min(net_values),
            widest=max(net_values) - min(net_values) or 1,
            swings=compute_sensitivities(plan),
            trust=_summarise_model_quality(run),
        )
    )


@cache
def create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("churnviz.charts.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "count": formatting.format_count,
        "counted": formatting.format_quantity,
        "percent": formatting.format_percent,
        "range": formatting.format_range,
        "times": formatting.format_ratio,
        "in_ten": formatting.format_frequency,
    }
    environment.globals |= {
        "explain": plan_text,
        "tables": tables,
        "format_count": formatting.format_count,
        "break_even_cut": compute_break_even_reduction,
        "TIERS": TIERS,
        "TIER_COLOURS": TIER_COLOURS,
        "tier_text": tier_text,
        "fairness_text": fairness_text,
        "create_tier_plot": create_tier_plot,
    }
    return environment


def _summarise_risk(run: Run, plan: Plan) -> dict[str, Any]:
    """Summarise the portfolio's actual risk by band and segment, ignoring any what-if."""
    forecast = plan.candidates.forecast
    risk, margin = forecast.portfolio.risk, forecast.margins.yearly

    def summarise(name: str, colour: str, mask: np.ndarray) -> dict[str, Any]:
        client_count, churners = int(mask.sum()), float(risk[mask].sum())
        return {
            "name": name,
            "colour": colour,
            "clients": client_count,
            "leavers": churners,
            "rate": churners / client_count if client_count else None,
            "share": churners / risk.sum() if churners else 0,
            "margin": float(risk[mask] @ margin[mask]),
        }

    band = np.digitize(risk, _RISK_BANDS[1:-1])
    bands = [
        summarise(f"{low:.0%} to {high:.0%}", get_risk_colour((low + high) / 2), band == index)
        for index, (low, high) in enumerate(pairwise(_RISK_BANDS))
    ]
    segment = run.sql("SELECT segment FROM scores ORDER BY node")["segment"]
    segments = [
        summarise(get_segment_labels(run)[name], colour, (segment == name).to_numpy())
        for name, colour in SEGMENT_COLOURS.items()
    ]
    return {
        "all": summarise("All", "", np.ones(len(risk), dtype=bool)),
        "bands": [row for row in reversed(bands) if row["clients"]],
        "segments": [row for row in segments if row["clients"]],
    }


def create_plot(xs: list[float], ys: list[float], formatter: Callable[[float], str]) -> SvgPlot:
    """Fit the axes into the template's 340 by 180 viewBox, leaving margins for labels."""
    return SvgPlot(
        SvgAxis(compute_ticks(xs), formatter, 52, 320),
        SvgAxis(compute_ticks(ys), formatter, 148, 14),
    )


def _build_budget_chart(plan: Plan, money: MoneyFormatter) -> dict[str, Any] | None:
    curve = get_budget_curve(plan.candidates)
    if len(curve) < 2:
        return None
    plot = create_plot(curve["cost"].tolist(), curve["net_value"].tolist(), money.format_short)
    within, beyond = split_curve(curve)
    return {
        "plot": plot,
        "line": plot.format_points(within["cost"], within["net_value"]),
        "beyond": plot.format_points(beyond["cost"], beyond["net_value"]),
        "peak": get_curve_peak(curve),
    }


def _summarise_model_quality(run: Run) -> dict[str, Any] | None:
    """Summarise the held-out performance of the model that produced the displayed risks."""
    if not run.has(ModelComparison.document_name):
        return None
    comparison = ModelComparison.read(run)
    if (model := comparison.find_model(run.risk_source)) is None:
        return None
    calibration, calendar = model.calibration, run.manifest.rule.calendar
    reference = comparison.find_reference(run)  # Not on the external model's rows.
    rates = [*calibration.predicted, *calibration.observed]
    return {
        "title": model.title,
        "verdict": comparison.describe_choice(calendar) if run.risk_source == SERVED else "",
        "period": comparison.describe_period(calendar),
        "comparison": comparison,
        "tested": comparison.period == "test",
        "recency": reference.roc_auc if reference and run.risk_source != EXTERNAL else None,
        "caught": float(np.interp(0.1, model.gains.contacted, model.gains.caught)),
        "points": list(zip(calibration.predicted, calibration.observed, strict=True)),
        "plot": create_plot(rates, rates, format_percent_tick),
        **dict(model.groups["all"]),
    }
