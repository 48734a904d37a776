"""A monthly subscription business with a planted season, trend, tenure effect and contracts."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

import churnviz
from churnviz.data.splits import list_stored_cutoffs
from churnviz.data.timestamps import to_seconds
from churnviz.learn.forecast.base_rate import BaseRateModel
from churnviz.learn.forecast.build_stage import build_forecast

MONTH_STARTS = pd.date_range("2020-01-01", periods=80, freq="MS")
NO_TREATMENTS = pd.DataFrame()


@dataclass(frozen=True)
class Mechanisms:
    """Effects on the logit of the monthly hazard."""

    season: float = 0
    trend: float = 0
    """A year."""
    new_client: float = 0
    """At joining. It halves in three months."""
    contract_end: float = 0
    """Above 0, half of the clients have a contract, and most of those end in two months a year."""
    other_exit_rate: float = 0


@dataclass(frozen=True)
class Business:
    tables: dict
    join_month: np.ndarray
    exit_month: np.ndarray
    is_churn: np.ndarray
    logits: np.ndarray
    """[month, client]: the true hazards."""

    def load(self, month):
        rule = {"rule": "closure", "months": 1, "grace_days": 0}
        return churnviz.load(self.tables, MONTH_STARTS[month], churn=rule)

    def select_clients(self, month):
        return (self.join_month < month) & (self.exit_month >= month)

    def count_churners(self, month, month_count=1):
        is_exit = self.is_churn & (self.exit_month < month + month_count)
        return (self.select_clients(month) & is_exit).sum()

    def forecast(self, month):
        """Run the product's forecast. The true logits plus noise stand in for a trained model."""
        data, rng = self.load(month), np.random.default_rng(0)
        model, cutoffs = BaseRateModel.from_dataset(data, NO_TREATMENTS), list_stored_cutoffs(data)
        forecasts, client, tables = (
            model.forecast_periods(cutoffs),
            data.nodes["id"].astype(int),
            [],
        )
        for index, cutoff in enumerate(cutoffs, month + 1 - len(cutoffs)):
            assert cutoff == to_seconds(MONTH_STARTS[index])
            nodes = np.flatnonzero(self.select_clients(index)[client])
            risk = expit(self.logits[index, client[nodes]] + rng.normal(0, 0.5, len(nodes)))
            tables.append(pd.DataFrame({"cutoff": cutoff, "node": nodes, "risk": risk}))
        latest = tables[-1]["risk"]
        tables[-1]["risk"] = (latest * forecasts[-1].rate / latest.mean()).clip(upper=0.99)
        result = build_forecast(data, model, forecasts, pd.concat(tables))
        return result, tables[-1]["risk"].to_numpy()


def simulate_business(mechanisms, month_count, client_count, seed=0):
    """Start with `client_count` clients, and add 3% of that in each month."""
    rng, monthly_count = np.random.default_rng(seed), round(0.03 * client_count)
    join_month = np.append(
        rng.integers(-48, 0, client_count), np.repeat(np.arange(month_count), monthly_count)
    )
    count = len(join_month)
    end_month = np.maximum(join_month, 0) + rng.integers(6, 42, count)
    end_month += np.where(rng.random(count) < 0.7, -end_month % 6, 0)
    has_contract = (rng.random(count) < 0.5) & (mechanisms.contract_end > 0)
    frailty, mood = rng.normal(0, 0.6, (2, count))
    exit_month, is_churn = np.full(count, len(MONTH_STARTS) - 1), np.zeros(count, bool)
    logits, payments = np.zeros((month_count, count)), []
    for month in range(month_count):
        mood = 0.7 * mood + rng.normal(0, 0.6, count)
        logits[month] = (
            -4.2
            + frailty
            + mood
            + mechanisms.season * np.cos(np.pi * month / 6)
            + mechanisms.trend * (month - month_count / 2) / 12
            + mechanisms.new_client * 0.5 ** (np.maximum(month - join_month, 0) / 3)
            + mechanisms.contract_end * (has_contract & (end_month == month))
        )
        is_present = (join_month < month) & (exit_month >= month)
        # Activity falls in the month before a client's hazard rises.
        rate = ((join_month == month - 1) | is_present) * 2 * np.exp(-0.6 * (frailty + mood))
        payers = np.repeat(np.arange(count), rng.poisson(rate) * (month > 0))
        days = rng.integers(0, 28, len(payers)).astype("m8[D]")
        payments.append(pd.DataFrame({"client_id": payers, "time": MONTH_STARTS[month - 1] + days}))
        churns = is_present & (rng.random(count) < expit(logits[month]))
        exit_month[churns | is_present & (rng.random(count) < mechanisms.other_exit_rate)] = month
        is_churn |= churns

    def to_date(months, day):
        return (np.datetime64("2020-01") + months.astype("m8[M]")).astype("M8[s]") + np.timedelta64(
            day, "D"
        )

    accounts = pd.DataFrame({"client_id": np.arange(count), "opened_at": to_date(join_month, 0)})
    accounts = accounts.assign(
        account_id=accounts["client_id"],
        closed_at=pd.Series(to_date(exit_month, 20)).where(exit_month < month_count),
        reason=pd.Series(np.where(is_churn, "price", "deceased")).where(exit_month < month_count),
    )
    if has_contract.any():
        accounts["ends_at"] = pd.Series(to_date(end_month, 20)).where(has_contract)
    tables = {"accounts": accounts, "transactions": pd.concat(payments, ignore_index=True)}
    return Business(tables, join_month, exit_month, is_churn, logits)
