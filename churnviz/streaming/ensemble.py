"""A run's TGN ensemble, one network for each seed, evaluated without a feature matrix."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from churnviz.data.dataset import Dataset
from churnviz.features.snapshot import build_timeline_features
from churnviz.features.temporal_graph import TemporalGraph
from churnviz.learn.bundle import ModelBundle, get_model_stem
from churnviz.learn.models.neural import INFERENCE_BATCH_SIZE
from churnviz.learn.models.registry import TGN
from churnviz.learn.models.tgn import MEMORY_WIDTH, Tgn

_SHARD_SIZE = 100_000


@dataclass(frozen=True, eq=False)
class TgnMemory:
    rows: np.ndarray
    """Node memory at the start of each of the last steps: [seed, step, node, memory width]."""
    first_step: int

    @classmethod
    def create_empty(cls, seed_count: int, node_count: int) -> TgnMemory:
        return cls(np.zeros((seed_count, 1, node_count, MEMORY_WIDTH), np.float16), 0)


class TgnEnsemble:
    def __init__(self, run_directory: Path) -> None:
        self.bundle = ModelBundle.open(run_directory)
        self._stems = [get_model_stem(run_directory, TGN.name, seed) for seed in self.bundle.seeds]
        self.networks = [Tgn.open(stem) for stem in self._stems]

    def load_memory(self) -> TgnMemory:
        for network, stem in zip(self.networks, self._stems, strict=True):
            network.load_memory(stem)
        rows = np.stack([network.memory_table for network in self.networks])
        return TgnMemory(rows, self.networks[0].first_step)

    @torch.inference_mode()
    def advance_memory(self, graph: TemporalGraph, memory: TgnMemory) -> TgnMemory:
        """Advance `memory` to the step in which `graph` ends, keeping the last two steps."""
        last_step = graph.grid.find_step(graph.timeline.end)
        for step in range(memory.first_step + memory.rows.shape[1] - 1, last_step):
            memory = TgnMemory(memory.rows[:, [-1, -1]].copy(), step)
            for network in self._attach_graph(graph, memory):
                network.advance_step(step, np.arange(graph.timeline.node_count))
        return memory

    @torch.inference_mode()
    def predict_logits(
        self, view: Dataset, graph: TemporalGraph, memory: TgnMemory, nodes: np.ndarray
    ) -> np.ndarray:
        """Return the logits of the risks of `nodes` at `view.end`, with the run's intercept."""
        logits = [np.zeros(0, np.float32)]
        networks = self._attach_graph(graph, memory)
        for shard in _split_chunks(nodes, _SHARD_SIZE):
            blocks = build_timeline_features(view, graph.timeline, shard, self.bundle.vocabulary)
            features = np.array([column for block in blocks for column in block.columns.values()]).T
            for rows in _split_chunks(np.arange(len(shard)), INFERENCE_BATCH_SIZE):
                cutoffs, seed_logits = np.full(len(rows), view.end), []
                for network in networks:
                    context = network.encode_context_at(shard[rows], cutoffs)
                    output = network.apply_head(network.build_head_input(features[rows], context))
                    seed_logits.append(output[:, 0].numpy())
                logits.append(np.mean(seed_logits, axis=0))
        return self.bundle.mixes[TGN.name].compute_logit({TGN.name: np.concatenate(logits)})

    def _attach_graph(self, graph: TemporalGraph, memory: TgnMemory) -> list[Tgn]:
        for network, table in zip(self.networks, memory.rows, strict=True):
            network.graph, network.first_step = graph, memory.first_step
            network.memory_table = torch.from_numpy(np.ascontiguousarray(table))
        return self.networks


def _split_chunks(array: np.ndarray, size: int) -> list[np.ndarray]:
    return [array[start : start + size] for start in range(0, len(array), size)]
