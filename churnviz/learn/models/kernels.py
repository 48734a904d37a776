"""Equivalents of torch operations that are about twice as fast on a CPU at the TGN's sizes."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class ByteDropout(nn.Module):
    """Dropout from one random byte for each value. The width must be a multiple of 8."""

    def __init__(self, probability: float) -> None:
        super().__init__()
        self.threshold = round(256 * probability)

    def forward(self, values: Tensor) -> Tensor:
        if not self.training:
            return values
        # The CPU's generator gives every device the same mask.
        words = torch.empty(len(values), values.shape[1] // 8, dtype=torch.int64)
        is_kept = words.random_(-(2**63), None).view(torch.uint8) >= self.threshold
        return values * is_kept.to(values).mul_(256 / (256 - self.threshold))


class SegmentSum(torch.autograd.Function):
    """Sums the rows of `values` by `segment`, which is sorted. `counts` is its bincount."""

    @staticmethod
    def forward(context: Any, values: Tensor, segment: Tensor, counts: Tensor) -> Tensor:
        context.save_for_backward(segment)
        rows = torch.arange(len(values), device=values.device)
        return functional.embedding_bag(
            rows, values.detach(), counts.cumsum(0) - counts, mode="sum"
        )

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.contiguous().index_select(0, context.saved_tensors[0]), None, None


def run_gru(gru: nn.GRU, inputs: Tensor, state: Tensor) -> Tensor:
    """Return the states [step, row, width] from `inputs` [step, row, input] and [row, width]."""
    if inputs.is_cuda:
        return gru(inputs.contiguous(), state[None].contiguous())[0]
    return _Gru.apply(inputs, state, *gru.parameters())


class _Gru(torch.autograd.Function):
    """Stores each step as [gate and width, row], so that a gate's values are contiguous."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, state: Tensor, *parameters: Tensor) -> Tensor:
        input_weight, state_weight, input_bias, state_bias = parameters
        (step_count, row_count, _), width = inputs.shape, state.shape[1]
        gates = torch.baddbmm(
            input_bias[:, None], input_weight.expand(step_count, -1, -1), inputs.transpose(1, 2)
        )
        from_state = torch.empty_like(gates)
        states = inputs.new_empty(step_count + 1, width, row_count)
        states[0] = state.T
        for step, (gate, term) in enumerate(zip(gates, from_state, strict=True)):
            torch.addmm(state_bias[:, None], state_weight, states[step], out=term)
            reset, update = gate[: 2 * width].add_(term[: 2 * width]).sigmoid_().chunk(2)
            candidate = gate[2 * width :].addcmul_(reset, term[2 * width :])
            candidate.mul_(2).sigmoid_().mul_(2).sub_(1)  # tanh, whose own kernel is slower.
            torch.lerp(candidate, states[step], update, out=states[step + 1])
        context.save_for_backward(inputs, input_weight, state_weight, gates, from_state, states)
        return states[1:].transpose(1, 2)

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor, ...]:
        inputs, input_weight, state_weight, gates, from_state, states = context.saved_tensors
        step_count, width = len(gates), states.shape[1]
        input_terms, state_terms = torch.empty_like(gates), torch.empty_like(gates)
        gradient = torch.zeros_like(states[0])
        for step in reversed(range(step_count)):
            reset, update, candidate = gates[step].chunk(3)
            of_reset, of_update, of_product = state_terms[step].chunk(3)
            gradient += output_gradient[step].T
            carried = gradient * update
            gradient -= carried
            of_candidate = input_terms[step, 2 * width :]
            torch.addcmul(gradient, gradient, candidate.square(), value=-1, out=of_candidate)
            torch.mul(of_candidate, reset, out=of_product)
            torch.mul(of_product, from_state[step, 2 * width :], out=of_reset)
            of_reset.addcmul_(of_reset, reset, value=-1)
            torch.mul(carried, states[step] - candidate, out=of_update)
            of_update.addcmul_(of_update, update, value=-1)
            input_terms[step, : 2 * width] = state_terms[step, : 2 * width]
            gradient = carried.addmm_(state_weight.T, state_terms[step])
        return (
            input_terms.transpose(1, 2).bmm(input_weight.expand(step_count, -1, -1)),
            gradient.T,
            input_terms.bmm(inputs).sum(dim=0),
            state_terms.bmm(states[:-1].transpose(1, 2)).sum(dim=0),
            input_terms.sum(dim=(0, 2)),
            state_terms.sum(dim=(0, 2)),
        )
