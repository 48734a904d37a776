"""Scores a few clients between refreshes, at a cost independent of the total client count.

Their rows are extracted from the checkpoint's graph, the newer events are added, and the usual
features and networks run on that subgraph.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit

from churnviz.data.dataset import Dataset
from churnviz.data.labels import get_at_risk_nodes, get_exits
from churnviz.data.schema import LINKS, TRANSACTIONS
from churnviz.data.timestamps import ALWAYS, DAY, NEVER
from churnviz.features.temporal_graph import TemporalGraph
from churnviz.features.timeline import (
    CONTACT_EXIT,
    LINK_IN,
    LINK_OUT,
    SELF_LINK,
    Timeline,
    build_exit_tables,
    iter_interaction_tables,
)
from churnviz.graph.snapshot import CONTACT_DAYS, find_referral_kinds
from churnviz.streaming.checkpoint import StreamCheckpoint
from churnviz.streaming.dataset_updates import build_delta_dataset
from churnviz.streaming.ensemble import TgnEnsemble, TgnMemory
from churnviz.streaming.events import Event, get_node_ids

_TIMELINE_COLUMNS = ("time", "kind", "other", "slot", "amount", "flag")
type _Columns = dict[str, np.ndarray]


class IncrementalScorer:
    """Scores clients from a checkpoint and the events that it does not contain yet."""

    def __init__(self, checkpoint: StreamCheckpoint, ensemble: TgnEnsemble) -> None:
        self.checkpoint, self.ensemble = checkpoint, ensemble
        self.rule = checkpoint.empty_dataset.rule
        self.events_by_id: defaultdict[str, list[Event]] = defaultdict(list)
        self._enrolments: defaultdict[str, list[Event]] = defaultdict(list)
        self.global_events: list[Event] = []
        """Shocks and products."""
        self.exit_times: dict[str, tuple[int, int]] = {}
        """The exit time of each new churner, and when it became known."""
        last_active = checkpoint.get_column("last_active")[checkpoint.nodes_by_activity]
        self._expiry = self.rule.calendar.get_expiry(last_active)
        self._expiry_cursor = 0
        spec = ensemble.bundle.vocabulary
        self._referral_kinds = find_referral_kinds(spec.link_kinds, spec.referral_pattern)

    def add_events(self, events: list[Event]) -> set[str]:
        """Index `events`, and return the ids of the clients for whom they report a new exit."""
        for event in events:
            for name in dict.fromkeys(get_node_ids(event)):
                self.events_by_id[name].append(event)
            if event["type"] == "client":
                self._enrolments[event["client_id"]].append(event)
            if event["type"] in ("shock", "product"):
                self.global_events.append(event)
        ids = list(dict.fromkeys(event["client_id"] for event in filter(_is_closure_event, events)))
        if not ids or self.rule.kind != "closure":
            return set()
        nodes = self.checkpoint.find_nodes(ids)
        events = [event for name in ids for event in self.events_by_id[name]]
        old = self.checkpoint.select_nodes(nodes[nodes >= 0])
        # With no cutoff, an exit that awaits confirmation is included, with its future `known`.
        view = build_delta_dataset(old, [*filter(_is_closure_event, events)], NEVER, False)
        old_closures = set(zip(old.closures["node"], old.closures["closed_at"], strict=True))
        previous = {name: self.exit_times.pop(name, None) for name in ids}
        for node, time, known_at in get_exits(view).to_numpy().tolist():
            if (node, time) not in old_closures:
                self.exit_times[view.nodes["id"].iat[node]] = time, known_at
        return {
            name
            for name, old_exit in previous.items()
            if self.exit_times.get(name, old_exit) != old_exit
        }

    def detect_inactivity_exits(self, clock: int) -> list[Event]:
        """Return the exits under the inactivity rule that became known since the last call."""
        stop = int(self._expiry.searchsorted(clock))
        if self.rule.kind != "inactivity" or stop <= self._expiry_cursor:
            return []
        nodes = self.checkpoint.nodes_by_activity[self._expiry_cursor : stop]
        self._expiry_cursor, ids = stop, self.checkpoint.get_ids(nodes)
        view = self._build_view(nodes, self._collect_events(ids, clock), clock)
        last_active, exits = self.checkpoint.get_column("last_active")[nodes], []
        for node, time, known_at in (
            get_exits(self._add_last_activity(view, nodes)).to_numpy().tolist()
        ):
            if node < len(nodes) and time == last_active[node]:
                self.exit_times[ids[node]] = time, known_at
                exits.append({"type": "exit", "client_id": ids[node], "time": known_at})
        return exits

    def find_contacts(self, churners: list[str]) -> dict[str, list[str]]:
        """Return the ids of the contacts affected by each churner's exit."""
        timeline, indices = self.checkpoint.graph.timeline, self.checkpoint.find_nodes(churners)
        known = np.flatnonzero(indices >= 0)
        rows, owner = timeline.find_rows(indices[known], ALWAYS, NEVER)
        churned_at = np.array([self.exit_times.get(name, (NEVER,))[0] for name in churners])
        is_current = timeline.time[rows] >= churned_at[known[owner]] - CONTACT_DAYS * DAY
        is_referral = np.isin(timeline.slot[rows], self._referral_kinds)
        is_contact = _is_link(timeline.kind[rows]) & (is_current | is_referral)
        pairs = known[owner[is_contact]] * timeline.node_count + timeline.other[rows[is_contact]]
        churner_indices, nodes = np.divmod(np.unique(pairs), timeline.node_count)
        contacts: dict[str, list[str]] = {churner: [] for churner in churners}
        for index, name in zip(churner_indices, self.checkpoint.get_ids(nodes), strict=True):
            contacts[churners[index]].append(name)
        for churner, names in contacts.items():
            for event in self.events_by_id.get(churner, ()):
                names += get_node_ids(event)
            contacts[churner] = [name for name in dict.fromkeys(names) if name != churner]
        return contacts

    def score_clients(self, ids: list[str], timestamp: int) -> np.ndarray:
        """Return the risks of the distinct `ids` just before `timestamp`; NaN if not at risk."""
        checkpoint, full_graph = self.checkpoint, self.checkpoint.graph
        id_nodes = checkpoint.find_nodes(ids)
        known_nodes = id_nodes[id_nodes >= 0]
        rows, owner = full_graph.timeline.find_rows(known_nodes, ALWAYS, NEVER)
        old_rows = {name: getattr(full_graph.timeline, name)[rows] for name in _TIMELINE_COLUMNS}
        is_person = (old_rows["kind"] >= SELF_LINK) & (old_rows["kind"] <= CONTACT_EXIT)
        partner, partners = pd.factorize(old_rows["other"][is_person])
        churners = [name for name in checkpoint.get_ids(partners) if name in self.exit_times]
        events = self._collect_events(ids, timestamp)
        others = [*churners, *{name for event in events for name in get_node_ids(event)}]
        indices = pd.unique(np.concatenate([known_nodes, checkpoint.find_nodes(others)]))
        indices = indices[indices >= 0]
        view = self._build_view(indices, events, timestamp)

        # Subgraph nodes: those of `view`, then the other partners, whose memory is needed.
        new_nodes = np.full(len(view.nodes) - len(indices), -1)
        positions = pd.Index(indices).get_indexer(partners)
        is_other = positions < 0
        positions[is_other] = len(view.nodes) + np.arange(is_other.sum())
        indices = np.concatenate([indices, new_nodes, partners[is_other]])
        old_rows["other"][is_person] = positions[partner]
        old_rows["node"] = owner
        graph, memory = self._build_subgraph(view, old_rows, indices)

        node_index = {name: index for index, name in enumerate(view.nodes["id"].tolist())}
        nodes = np.array([node_index.get(name, -1) for name in ids])
        is_at_risk = np.isin(nodes, get_at_risk_nodes(self._add_last_activity(view, known_nodes)))
        risks = np.full(len(ids), np.nan)
        logits = self.ensemble.predict_logits(view, graph, memory, nodes[is_at_risk])
        risks[is_at_risk] = expit(logits + checkpoint.metadata.logit_shift)
        return risks

    def _build_view(self, nodes: np.ndarray, events: list[Event], end: int) -> Dataset:
        old, has_amounts = self.checkpoint.select_nodes(nodes), self.checkpoint.metadata.has_amounts
        return build_delta_dataset(old, events, end, has_amounts)

    def _add_last_activity(self, view: Dataset, nodes: np.ndarray) -> Dataset:
        """Return `view` with enough history for `Dataset.tenures`: a transaction for the last
        activity of each of the checkpoint's `nodes`, which are the first nodes of `view`."""
        if self.rule.kind != "inactivity":
            return view
        times = self.checkpoint.get_column("last_active")[nodes]
        active = np.flatnonzero(times > ALWAYS)
        rows = pd.DataFrame({"node": active, "time": times[active], "automatic": False})
        rows = pd.concat([rows, view.transactions], join="inner").sort_values("time")
        return view.replace_events(TRANSACTIONS, rows)

    def _collect_events(self, ids: list[str], timestamp: int) -> list[Event]:
        """Return the distinct events of `ids`, their new partners' enrolments and global events."""
        events = {id(event): event for name in ids for event in self.events_by_id.get(name, ())}
        partners = {name for event in events.values() for name in get_node_ids(event)}
        for partner in sorted(partners & self._enrolments.keys()):
            events |= {id(event): event for event in self._enrolments[partner]}
        return [e for e in (*events.values(), *self.global_events) if e["time"] < timestamp]

    def _build_subgraph(
        self, view: Dataset, old_rows: _Columns, indices: np.ndarray
    ) -> tuple[TemporalGraph, TgnMemory]:
        full_graph, memory = self.checkpoint.graph, self.checkpoint.memory
        tables = [*iter_interaction_tables(view, self.ensemble.bundle.vocabulary)]
        tables += self._build_exit_tables(view, old_rows)
        old_table = _sort_by_time(old_rows)
        timeline = Timeline.from_tables([old_table, *filter(len, tables)], len(indices), view.end)

        # If a step has ended since the checkpoint, reuse its last memory row until the refresh.
        last_step = memory.first_step + memory.rows.shape[1] - 1
        steps = np.arange(memory.first_step, full_graph.grid.find_step(view.end) + 1)
        steps = np.minimum(steps, last_step)
        new_product_count = len(view.products) - full_graph.products.shape[1]
        graph = TemporalGraph(
            timeline,
            grid=replace(full_graph.grid, offset=memory.first_step),
            products=np.pad(full_graph.products[steps], ((0, 0), (0, new_product_count), (0, 0))),
            shocks=np.nan_to_num([view.shocks["time"], view.shocks["size"]]).T,
        )
        return graph, TgnMemory(memory.rows.take(indices, axis=2)[:, steps - memory.first_step], 0)

    def _build_exit_tables(self, view: Dataset, old_rows: _Columns) -> list[pd.DataFrame]:
        exit_rows = [
            (node, *self.exit_times[name])
            for node, name in enumerate(view.nodes["id"].tolist())
            if name in self.exit_times and view.is_client[node]
        ]
        if not exit_rows:
            return []
        node, time, known_at = np.array(sorted(exit_rows, key=lambda row: row[2])).T
        # Reconstruct the older links with these churners from the timeline.
        churner_mask = np.isin(old_rows["other"], node)
        rows = churner_mask & _is_link(old_rows["kind"])
        for exit_row in np.flatnonzero(churner_mask & (old_rows["kind"] == CONTACT_EXIT)):
            # The node churned before, and the links up to then belong to that exit.
            is_same_pair = old_rows["node"] == old_rows["node"][exit_row]
            is_same_pair &= old_rows["other"] == old_rows["other"][exit_row]
            rows &= ~is_same_pair | (old_rows["time"] > old_rows["time"][exit_row])
        kinds = self.ensemble.bundle.vocabulary.link_kinds
        kind = np.array([*map(view.metadata.link_kinds.index, kinds), -1])[old_rows["slot"][rows]]
        ends = old_rows["node"][rows], old_rows["other"][rows]
        source, target = np.where(old_rows["kind"][rows] == LINK_OUT, ends, ends[::-1])
        old = {"source": source, "target": target, "kind": kind, "time": old_rows["time"][rows]}
        links = {n: np.append(old[n], view.links[n]).astype(view.links[n].dtype) for n in old}
        exits = pd.DataFrame({"node": node.astype(np.int32), "time": time, "known": known_at})
        spec = self.ensemble.bundle.vocabulary
        return build_exit_tables(view.replace_events(LINKS, _sort_by_time(links)), exits, spec)


def _is_closure_event(event: Event) -> bool:
    return event["type"] == "exit" or bool(event.get("reopened"))


def _sort_by_time(columns: _Columns) -> pd.DataFrame:
    order = np.argsort(columns["time"], kind="stable")
    return pd.DataFrame({name: column[order] for name, column in columns.items()}, copy=False)


def _is_link(kind: np.ndarray) -> np.ndarray:
    return (kind == LINK_OUT) | (kind == LINK_IN)
