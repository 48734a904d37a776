"""The clients who are eligible for an action, or the reason why none is."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from churnviz.formatting import format_exact_percent
from churnviz.retention.planning.forecast import ScenarioForecast
from churnviz.retention.planning.scenario import Action

EligibilityRule = tuple[np.ndarray | bool, str]
"""A mask of the clients who pass, and the message to show if none remains."""

_NO_LINKS_MESSAGE = "The data has no links between clients. A links file would switch this on."
_NO_SHOCKS_MESSAGE = "The data shows too few shocks. A shocks file would switch this on."


def select_eligible_clients(
    forecast: ScenarioForecast, action: Action
) -> tuple[np.ndarray, str | None]:
    """Return the eligible clients' indices and, if there are none, the deciding rule's message."""
    return _apply_rules(forecast.without_worth, action)


@lru_cache(maxsize=16)
def _apply_rules(forecast: ScenarioForecast, action: Action) -> tuple[np.ndarray, str | None]:
    eligible_mask = forecast.contactable_mask
    if not eligible_mask.any():
        return np.flatnonzero(eligible_mask), "There is no client who may be contacted."
    for rule_mask, message in _iter_rules(forecast, action):
        eligible_mask = eligible_mask & rule_mask
        if not eligible_mask.any():
            return np.flatnonzero(eligible_mask), message
    return np.flatnonzero(eligible_mask), None


def get_at_risk_hub_mask(forecast: ScenarioForecast, action: Action) -> np.ndarray:
    return _get_hub_mask(forecast, action) & (forecast.risk >= action.min_risk)


def _get_hub_mask(forecast: ScenarioForecast, action: Action) -> np.ndarray:
    portfolio = forecast.portfolio
    return (
        portfolio.hub if action.min_contacts is None else portfolio.contacts >= action.min_contacts
    )


def _iter_rules(forecast: ScenarioForecast, action: Action) -> Iterator[EligibilityRule]:
    portfolio, min_risk = forecast.portfolio, format_exact_percent(action.min_risk)
    if action.targets_network:
        yield portfolio.referrals is not None, _NO_LINKS_MESSAGE
    is_targeted = not forecast.scenario.offer_to_all
    if action.acts_on == "spread" and is_targeted:
        yield (
            portfolio.spread_lift > 1,
            "Leaving was not shown to spread, so there is none to stop.",
        )
    if action.audience == "shock_sensitive" or (action.acts_on == "shock" and is_targeted):
        yield forecast.has_shock or portfolio.has_shock_estimates, _NO_SHOCKS_MESSAGE
        yield forecast.has_shock, "No shock falls in this period."
        yield forecast.shock_excess_risk > 0, "No client's risk was shown to rise after a shock."

    if action.audience == "hubs" and portfolio.referrals is not None:
        yield _get_hub_mask(forecast, action), "No client who may be contacted is a hub."
        referrer_mask = np.diff(portfolio.referrals.indptr) >= action.min_referred
        yield referrer_mask, f"No hub has {action.min_referred} referred clients still here."
    if action.audience == "hub_referrals" and portfolio.referrals is not None:
        referred_mask = get_at_risk_hub_mask(forecast, action) @ portfolio.referrals > 0
        yield referred_mask, f"No hub with a risk of {min_risk} or more has referrals."
    elif action.audience == "communities":
        yield from _iter_community_rules(forecast, action)
    elif action.min_risk:
        yield forecast.risk >= action.min_risk, f"Nobody’s risk reaches {min_risk}."

    if action.min_impact:
        impact_mask = forecast.impact >= action.min_impact
        yield impact_mask, f"Nobody’s policy impact score reaches {action.min_impact:g}."
    if action.min_assets:
        yield np.isfinite(portfolio.assets), "The clients table gives no assets."
        assets_mask = portfolio.assets >= action.min_assets
        yield assets_mask, f"Nobody who qualifies has assets of {action.min_assets:,.0f} or more."


def _iter_community_rules(forecast: ScenarioForecast, action: Action) -> Iterator[EligibilityRule]:
    portfolio, min_risk = forecast.portfolio, format_exact_percent(action.min_risk)
    bin_index = portfolio.community + 1  # Bin 0 holds the clients without a community.
    member_counts = np.bincount(bin_index)
    size_mask = (member_counts >= action.min_members)[bin_index] & (bin_index > 0)
    yield size_mask, f"No community has {action.min_members} clients or more."
    if portfolio.inside_share is not None:
        cohesion_mask = np.append(0, portfolio.inside_share)[bin_index] >= action.min_inside
        min_inside = format_exact_percent(action.min_inside)
        yield cohesion_mask, f"No community keeps {min_inside} of its ties inside."
    if action.min_risk:
        risk_mask = np.bincount(bin_index, forecast.risk) >= action.min_risk * member_counts
        yield risk_mask[bin_index], f"No community’s mean risk reaches {min_risk}."
