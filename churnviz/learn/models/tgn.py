"""The temporal graph network: learned messages, a GRU memory, and attention over neighbours.

Time is discretized into steps. A node's messages in a step are pooled and fed to the GRU, which
also receives empty steps, since inactivity predicts churn. Other nodes' memory is read from a
table, as of the start of the step. That keeps the model causal, and lets it train on any batch of
clients.
"""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from churnviz.data.memory_map import open_array, write_array_blocks
from churnviz.data.spill import allocate_zeros
from churnviz.features import topics
from churnviz.features.matrix import FeatureMatrix
from churnviz.features.temporal_graph import EVENT_WIDTH, TemporalGraph
from churnviz.features.timeline import CONTACT_EXIT
from churnviz.learn.models.attention import EdgeAttention
from churnviz.learn.models.kernels import SegmentSum, run_gru
from churnviz.learn.models.network import ChurnNetwork

MEMORY_WIDTH = 32
MESSAGE_WIDTH = 32
ATTENTION_WIDTH = 16
HEAD_COUNT = 2
EXIT_GAIN = 10
_NODE_BATCH_SIZE = 2_048


class Tgn(ChurnNetwork):
    context_topics = [topics.EVENT_SEQUENCE] * MEMORY_WIDTH + [topics.NEIGHBOURS] * ATTENTION_WIDTH

    graph: TemporalGraph
    memory_table: Tensor
    """[step, node, MEMORY_WIDTH] in half precision: each node's memory at the start of the step."""
    first_step = 0
    """The step of the first row of `memory_table`."""

    def __init__(self, feature_count: int) -> None:
        super().__init__(feature_count)
        self.message = nn.Linear(EVENT_WIDTH, MESSAGE_WIDTH)
        self.message_from_memory = nn.Linear(MEMORY_WIDTH, MESSAGE_WIDTH, bias=False)
        self.gru = nn.GRU(MESSAGE_WIDTH + 4, MEMORY_WIDTH)
        self.attention = EdgeAttention(MEMORY_WIDTH, EVENT_WIDTH, ATTENTION_WIDTH, HEAD_COUNT)
        # Initialize the update gates with decay times from one step to dozens.
        update_bias = torch.linspace(-1, 3, MEMORY_WIDTH)
        self.gru.get_parameter("bias_hh_l0").data[MEMORY_WIDTH : 2 * MEMORY_WIDTH] = update_bias

    def attach_matrix(self, matrix: FeatureMatrix) -> None:
        super().attach_matrix(matrix)
        self.graph = matrix.temporal_graph
        self._nodes, self._cutoffs = (matrix.rows[name].to_numpy() for name in ("node", "cutoff"))

    def refresh_state(self, until: int) -> None:
        """Recompute every node's memory up to `until`, one step at a time."""
        self.reset_state(until)
        timeline, grid = self.graph.timeline, self.graph.grid
        nodes = np.arange(timeline.node_count)
        first_rows = timeline.find_first_rows(nodes, grid.get_start(0))
        is_idle = np.ones(len(nodes), bool)
        for step in range(len(self.memory_table) - 1):
            # Nodes without an event since step 0 share one memory, so it is computed for one.
            idle = np.flatnonzero(is_idle)
            is_idle[idle] = (
                timeline.find_first_rows(idle, grid.get_start(step + 1)) == first_rows[idle]
            )
            idle = np.flatnonzero(is_idle)
            self.advance_step(step, np.append(np.flatnonzero(~is_idle), idle[:1]))
            table = self.memory_table[step + 1]
            table[self.to_tensor(idle)] = table[self.to_tensor(idle[:1])]

    def reset_state(self, until: int) -> None:
        step_count = max(self.graph.grid.find_step(until), 0)
        shape = (step_count + 1, self.graph.timeline.node_count, MEMORY_WIDTH)
        self.memory_table = torch.empty(0)  # Frees the old table first.
        table = allocate_zeros(shape, np.float16, self.matrix.scratch_directory)
        self.memory_table = self.to_tensor(table)

    def advance_step(self, step: int, nodes: np.ndarray) -> None:
        """Compute the `memory_table` row of `step + 1` for `nodes`, from the events of `step`."""
        before, after = self.memory_table[step - self.first_step :][:2]
        boundaries = self.graph.grid.get_start(step + np.arange(2))[:, None]
        for start in range(0, len(nodes), _NODE_BATCH_SIZE):
            batch = nodes[start : start + _NODE_BATCH_SIZE]
            indices = self.to_tensor(batch)
            memory = self.compute_memory(batch, boundaries, before.index_select(0, indices).float())
            after[indices] = memory[0].half()

    def save_state(self, path: Path) -> None:
        write_array_blocks(path, (row[None].cpu().numpy() for row in self.memory_table))

    def load_state(self, path: Path) -> None:
        self.memory_table = self.to_tensor(open_array(path))

    def save_memory(self, stem: Path) -> None:
        """Save the last two rows of `memory_table`, from which a stream resumes."""
        first_step = self.first_step + max(len(self.memory_table) - 2, 0)
        tensors = {"table": self.memory_table[-2:].cpu(), "first_step": torch.tensor(first_step)}
        stem.with_suffix(".memory.safetensors").write_bytes(save(tensors))

    def load_memory(self, stem: Path) -> None:
        tensors = load_file(stem.with_suffix(".memory.safetensors"))
        self.memory_table, self.first_step = tensors["table"], int(tensors["first_step"])

    def compute_memory(self, nodes: np.ndarray, boundaries: np.ndarray, memory: Tensor) -> Tensor:
        """Return [step, node, MEMORY_WIDTH]: the memory after each step between `boundaries`.

        `boundaries` is [step + 1, 1] for all nodes, or [2, node] for a single step per node.
        """
        graph, step_count, shared_boundaries = self.graph, len(boundaries) - 1, boundaries[:, 0]
        shocks = np.broadcast_to(graph.aggregate_shocks(boundaries), (step_count, len(nodes), 2))
        boundaries = np.broadcast_to(boundaries, (step_count + 1, len(nodes)))
        rows, node_index = graph.timeline.find_rows(nodes, boundaries[0], boundaries[-1])
        time = graph.timeline.time[rows]
        step = shared_boundaries[1:-1].searchsorted(time, "right")
        table_step, step_end = graph.find_step(time), boundaries[step + 1, node_index]
        events = graph.build_event_vectors(rows, nodes[node_index], step_end, table_step)
        messages = self.message(self.to_tensor(events))
        contact_events, contact_memory = self._get_contact_memory(rows, table_step)
        contact_messages = self.message_from_memory(contact_memory)
        messages = messages.index_add_(0, self.to_tensor(contact_events), contact_messages).relu_()

        slot, slot_count = node_index * step_count + step, len(nodes) * step_count
        is_exit = graph.timeline.kind[rows] == CONTACT_EXIT
        count, exit_count = (
            self.to_tensor(np.bincount(indices, minlength=slot_count))[:, None]
            for indices in (slot, slot[is_exit])
        )
        sums = SegmentSum.apply(messages, self.to_tensor(slot), count[:, 0])
        # Scale the mean by log1p(count), so that the magnitude grows slowly with the count.
        pooled = sums * (count.log1p() / count.clamp(min=1))
        # Steps of months differ in length, so the count is given per step of mean length.
        lengths = np.diff(boundaries, axis=0) / graph.grid.calendar.mean_step_length
        rate = count / self.to_tensor(lengths.T.astype(np.float32).reshape(slot_count, 1))
        # Contact exits are rare and diluted by pooling, so they also get an amplified input.
        exit_input = EXIT_GAIN * exit_count.log1p()
        shock_input = self.to_tensor(shocks.swapaxes(0, 1).copy()).flatten(0, 1)
        inputs = torch.cat([pooled, rate.log1p(), exit_input, shock_input], dim=1)
        return run_gru(self.gru, inputs.view(len(nodes), step_count, -1).transpose(0, 1), memory)

    def encode_context(self, rows: np.ndarray) -> Tensor:
        nodes, cutoffs = self._nodes[rows], self._cutoffs[rows]
        if not self.training:
            return self.encode_context_at(nodes, cutoffs)
        clients, client = np.unique(nodes, return_inverse=True)
        step = self.graph.find_step(cutoffs - 1)
        boundaries = self.graph.grid.get_start(np.arange(step.max() + 2))
        initial_memory = self.message.bias.new_zeros(len(clients), MEMORY_WIDTH)
        memories = self.compute_memory(clients, boundaries[:, None], initial_memory)
        memory = memories[self.to_tensor(step), self.to_tensor(client)]
        return self._apply_attention(nodes, cutoffs, memory)

    def encode_context_at(self, nodes: np.ndarray, cutoffs: np.ndarray) -> Tensor:
        """Return the context at any `cutoffs` that `memory_table` covers.

        A partial last step is extended backwards to full length. Otherwise it would resemble
        inactivity.
        """
        step = self.graph.find_step(cutoffs - 1)
        boundaries = np.stack([cutoffs - self.graph.grid.get_length(step), cutoffs])
        memory = self.compute_memory(nodes, boundaries, self._get_memory(step, nodes))[0]
        return self._apply_attention(nodes, cutoffs, memory)

    def _apply_attention(self, nodes: np.ndarray, cutoffs: np.ndarray, memory: Tensor) -> Tensor:
        graph = self.graph
        latest = graph.find_latest_neighbours(nodes, cutoffs)
        node_index, position = np.nonzero(latest >= 0)
        rows, step = latest[node_index, position], graph.find_step(cutoffs - 1)[node_index]
        contact_events, contact_memory = self._get_contact_memory(rows, step)
        # Source 0 is a zero vector for all products, whose state is in the edge features.
        source_memory = torch.cat([memory.new_zeros(1, MEMORY_WIDTH), contact_memory])
        source = np.zeros(len(rows), np.int64)
        source[contact_events] = np.arange(1, len(contact_events) + 1)
        edges = self.to_tensor(np.stack([source, node_index]))
        events = graph.build_event_vectors(rows, nodes[node_index], cutoffs[node_index], step)
        attended = self.attention(source_memory, memory, edges, self.to_tensor(events))
        return torch.cat([memory, attended], dim=1)

    def _get_contact_memory(self, rows: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, Tensor]:
        """Return the indices of the `rows` that involve a contact, and that contact's memory."""
        contact = self.graph.get_contacts(rows)
        indices = np.flatnonzero(contact >= 0)
        return indices, self._get_memory(steps[indices], contact[indices])

    def _get_memory(self, steps: np.ndarray, nodes: np.ndarray) -> Tensor:
        indices = (steps - self.first_step) * self.memory_table.shape[1] + nodes
        return self.memory_table.flatten(0, 1).index_select(0, self.to_tensor(indices)).float()
