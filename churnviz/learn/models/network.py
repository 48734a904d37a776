"""The base class of the neural networks: a context encoder and a prediction head."""

from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from churnviz.features.block import apply_signed_log1p
from churnviz.features.matrix import FeatureMatrix
from churnviz.features.scaling import derive_mean_and_std
from churnviz.learn.models.kernels import ByteDropout
from churnviz.learn.models.ridge import RidgeModel

OUTPUT_NAMES = ("label", "soon", "late", "activity")
"""The first is the churn logit; the others are auxiliary tasks."""
HIDDEN_WIDTH = 96
DROPOUT = 0.3


class FeatureScaler(nn.Module):
    """Standardizes signed-log features, and imputes missing values with the mean."""

    mean: Tensor
    spread: Tensor

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(feature_count))
        self.register_buffer("spread", torch.ones(feature_count))

    def fit_moments(self, moments: np.ndarray) -> None:
        mean, std = torch.from_numpy(derive_mean_and_std(moments))
        self.mean.copy_(mean)
        self.spread.copy_(std)

    def forward(self, log_values: Tensor) -> Tensor:
        return (log_values - self.mean).div_(self.spread).nan_to_num_(0).clamp_(-6, 6)


class ChurnNetwork(nn.Module):
    """Subclasses implement `encode_context`. Training and attribution are shared."""

    context_topics: ClassVar[list[str]]
    """The topic of each column of the context."""
    slopes: Tensor
    """The ridge model's term of the churn logit, by feature. The layers learn the remainder."""

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.scaler = FeatureScaler(feature_count)
        head_width = feature_count + len(self.context_topics)
        self.deep = nn.Sequential(
            nn.Linear(head_width, HIDDEN_WIDTH),
            nn.SiLU(),
            ByteDropout(DROPOUT),
            nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH // 2),
            nn.SiLU(),
        )
        self.out = nn.Linear(HIDDEN_WIDTH // 2, len(OUTPUT_NAMES))
        self.register_buffer("slopes", torch.zeros(feature_count))
        self.register_load_state_dict_pre_hook(_add_missing_slopes)

    @classmethod
    def open(cls, stem: Path) -> Self:
        """Load the weights that `NeuralModel.save` wrote."""
        weights = load_file(stem.with_suffix(".safetensors"))
        network = cls(len(weights["scaler.mean"]))
        network.load_state_dict(weights)
        return network.eval()

    @torch.no_grad()
    def start_from_ridge(self, ridge: RidgeModel) -> None:
        """Take the standardization, the linear term and the churn logit's bias from `ridge`."""
        self.scaler.mean.copy_(torch.from_numpy(ridge.mean))
        self.scaler.spread.copy_(1 / torch.from_numpy(ridge.scale))
        self.slopes.copy_(torch.from_numpy(ridge.slopes))
        self.out.bias[0] = ridge.intercept.item()

    def attach_matrix(self, matrix: FeatureMatrix) -> None:
        """Bind `matrix`. Called once per matrix, before any of its rows are read."""
        self.matrix = matrix

    def refresh_state(self, until: int) -> None:
        """Recompute cached state after a weight update, for rows with cutoffs up to `until`."""

    def reset_state(self, until: int) -> None:
        """Set that state to zero, which is as informative as that of untrained weights."""

    def save_state(self, path: Path) -> None:
        """Store all of that state, if there is any, so that `load_state` can replace a refresh."""

    def load_state(self, path: Path) -> None:
        raise NotImplementedError

    def save_memory(self, stem: Path) -> None:
        """Store the state that `refresh_state` computed, if a stream continues from it."""

    def encode_context(self, rows: np.ndarray) -> Tensor:
        """Return [row, len(context_topics)]. In training, a batch has all rows of its clients."""
        raise NotImplementedError

    def build_head_input(self, features: np.ndarray, context: Tensor) -> Tensor:
        return torch.cat([self._scale_features(features), context], dim=1)

    @torch.no_grad()
    def compute_linear_logits(self, features: np.ndarray) -> np.ndarray:
        """Return the churn logits without the layers' term."""
        batches = np.array_split(features, len(features) // 1_024 + 1)
        logits = torch.cat([self._scale_features(batch) @ self.slopes for batch in batches])
        return (logits + self.out.bias[0]).cpu().numpy()

    def _scale_features(self, features: np.ndarray) -> Tensor:
        return self.scaler(self.to_tensor(apply_signed_log1p(features)))

    def apply_head(self, head_input: Tensor) -> Tensor:
        """Return [row, len(OUTPUT_NAMES)] from the scaled features followed by the context."""
        output = self.out(self.deep(head_input))
        output[:, 0] += head_input[:, : len(self.slopes)] @ self.slopes
        return output

    def to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.scaler.mean.device)


def _add_missing_slopes(network: ChurnNetwork, state: dict[str, Tensor], *_: object) -> None:
    """Networks of format 1 have no linear term."""
    state.setdefault("slopes", torch.zeros_like(network.slopes))
