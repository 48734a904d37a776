"""A fake bank for campaign tests."""

import numpy as np
import pandas as pd
import pytest

import churnviz
from churnviz.data.labels import get_at_risk_nodes
from churnviz.workspace.manifest import Manifest
from churnviz.workspace.run import write_table
from churnviz.workspace.runs import open_run, stage_run

START = pd.Timestamp("2025-01-01")


class FakeBank:
    """Clients with test-controlled exits, and runs with fixed risks and no training."""

    def __init__(self, workspace, client_count, name="bank"):
        self.workspace, self.name = workspace, name
        self.ids = pd.Series([f"{number:05}" for number in range(client_count)])
        self.clients = pd.DataFrame(
            {
                "client_id": self.ids,
                "closed_at": pd.NaT,
                "annual_value": 5000.0,
                "do_not_contact": False,
            }
        )
        self.risk = np.full(client_count, 0.3)
        self.community = np.full(client_count, -1)
        self.segment = np.full(client_count, "core", dtype=object)
        self.links = None
        rng = np.random.default_rng(len(name))
        self.transactions = pd.concat(
            self.build_purchases(self.ids, month * 30 + 30 * rng.random(client_count))
            for month in range(-4, 0)
        )

    @staticmethod
    def to_timestamp(day):
        return START + pd.to_timedelta(np.round(np.asarray(day) * 86_400), unit="s")

    def build_purchases(self, ids, day, product="account", amount=10.0):
        return pd.DataFrame(
            {
                "client_id": list(ids),
                "time": self.to_timestamp(day),
                "product_id": product,
                "amount": amount,
            }
        )

    def close_accounts(self, ids, day):
        self.clients.loc[self.ids.isin(ids), "closed_at"] = self.to_timestamp(day)

    def write_assignments(self, actions, day=0, **columns):
        """Write an import file that assigns `actions` to the first clients."""
        file = self.workspace.parent / "assignments.csv"
        table = {
            "client_id": self.ids[: len(actions)],
            "time": self.to_timestamp(day),
            "action": actions,
        }
        pd.DataFrame(table | columns).to_csv(file, index=False)
        return file

    def create_run(self, day=0, rule="closure", name=None, delay_days=0):
        # One client transacts daily, so that the event log reaches `day`.
        heartbeat = self.build_purchases([self.ids.iloc[-1]] * (day + 1), np.arange(day + 1))
        tables = {
            "clients": self.clients,
            "transactions": pd.concat([self.transactions, heartbeat]),
        }
        data = churnviz.load(
            tables if self.links is None else tables | {"links": self.links},
            self.to_timestamp(day).date(),
            settings={"name": name or self.name, "guest_ids": [], "late_events": "keep"},
            churn={"rule": rule, "days": 30, "delay_days": delay_days},
        )
        nodes = get_at_risk_nodes(data)
        scores = pd.DataFrame({"node": nodes, "client_id": data.nodes["id"].to_numpy()[nodes]})
        row = pd.Index(self.ids).get_indexer(scores["client_id"])
        scores = scores.assign(
            risk=self.risk[row],
            community=self.community[row],
            segment=self.segment[row],
            annual_value=self.clients["annual_value"].to_numpy()[row],
            do_not_contact=data.nodes["do_not_contact"].to_numpy()[nodes],
            **dict.fromkeys(["risk_calm", "risk_shock", "policy_impact", "assets"], np.nan),
            **{"spend_year": 0.0, "contacts": 0, "probably_gone": False},
            **{"reasons": "Quiet lately", "branch": "North"},
        )
        history = scores[["node", "risk", "community"]].assign(
            cutoff=data.end, label=np.nan, in_sample=False
        )
        with stage_run(self.workspace) as staging_directory:
            data.save(staging_directory / "data")
            write_table(staging_directory, "scores", scores)
            write_table(staging_directory, "history", history)
            write_table(
                staging_directory,
                "client_attributes",
                data.get_latest_attributes().reset_index(names="node"),
            )
            fields = {
                "created": "",
                "made_by": "build",
                "trained_in": staging_directory.name,
                "seed": 0,
            }
            Manifest(
                id=staging_directory.name,
                as_of=data.end,
                rule=data.rule,
                about=data.metadata,
                **fields,
            ).save(staging_directory)
        return open_run(self.workspace, staging_directory.name)


@pytest.fixture
def bank_factory(tmp_path):
    return lambda client_count, **options: FakeBank(tmp_path / "workspace", client_count, **options)
