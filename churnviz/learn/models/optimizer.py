"""AdamW on a one-cycle schedule.

It calls torch's functional AdamW, because the first use of an optimizer class imports
torch._dynamo, which takes longer than training on a small data set.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adamw import adamw

WEIGHT_DECAY = 0.2
WARMUP_FRACTION = 0.15
MAX_GRADIENT_NORM = 1.0


class OneCycleAdamW:
    def __init__(self, parameters: Iterable[Tensor], peak_rate: float, step_count: int) -> None:
        self._parameters = list(parameters)
        self._peak_rate, self._step_count, self._step = peak_rate, step_count, 0
        self._means = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._counters = [parameter.new_zeros(()) for parameter in self._parameters]

    def minimize_loss(self, loss: Tensor) -> None:
        """Take one step. The rate rises and falls on a cosine, and the momentum in reverse."""
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True)
        self._step += 1
        progress = self._step / (self._step_count + 1)
        phase = min(progress / WARMUP_FRACTION, (1 - progress) / (1 - WARMUP_FRACTION))
        level = (1 - math.cos(math.pi * phase)) / 2
        with torch.no_grad():
            adamw(
                self._parameters,
                [gradient.contiguous() for gradient in gradients],
                self._means,
                self._squares,
                [],
                self._counters,
                fused=True,
                grad_scale=(norm / MAX_GRADIENT_NORM).clamp(min=1),
                amsgrad=False,
                beta1=0.95 - 0.1 * level,
                beta2=0.999,
                lr=self._peak_rate * level,
                weight_decay=WEIGHT_DECAY,
                eps=1e-8,
                maximize=False,
            )
