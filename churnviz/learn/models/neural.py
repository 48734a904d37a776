"""The training loop, prediction and attribution that all networks share."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file, save
from torch import Tensor

from churnviz.errors import InputError
from churnviz.features.matrix import FeatureMatrix
from churnviz.features.scaling import compute_log_moments
from churnviz.learn.models.base import BASE_VALUE_COLUMN, Model, sum_by_topic
from churnviz.learn.models.network import ChurnNetwork
from churnviz.learn.models.network_loss import build_loss_terms, build_targets, compute_loss
from churnviz.learn.models.optimizer import OneCycleAdamW
from churnviz.learn.models.period_loss import PeriodLoss
from churnviz.learn.models.ridge import RidgeModel
from churnviz.learn.sampling import TrainingSample

LEARNING_RATE = 6e-3
EPOCH_COUNT = 3
HEAD_LEARNING_RATE = 4e-3
HEAD_EPOCH_COUNT = 4
REFRESH_INTERVAL = 2
STEPS_PER_EPOCH = 50
MAX_BATCH_SIZE = 4_000
REFERENCE_BATCH_SIZE = 1_500
"""Above this size, the learning rate scales with the square root of the batch size."""
INFERENCE_BATCH_SIZE = 4_096
_QUADRATURE_POINT_COUNT = 4
_STATE_SUFFIX = ".state.npy"


class NeuralModel(Model):
    network: ChurnNetwork

    def __init__(
        self, network_class: type[ChurnNetwork], groups: tuple[str, ...], seed: int, device: str
    ) -> None:
        self.network_class, self.groups, self.seed = network_class, groups, seed
        self.device = choose_device(device)
        self._state_valid_until: int | None = None
        self._is_untrained = False

    def create_network(self, matrix: FeatureMatrix) -> None:
        """Create a network with newly initialized weights, attached to `matrix`."""
        torch.manual_seed(self.seed)
        self.columns = matrix.get_columns(self.groups)
        self.network = self.network_class(len(self.columns)).to(self.device)
        self.network.attach_matrix(matrix)
        self._state_valid_until, self._is_untrained = None, True

    def fit(
        self, matrix: FeatureMatrix, train: TrainingSample, validation: TrainingSample | None
    ) -> None:
        """Train on short one-cycle schedules, which need no early stopping.

        A refit trains only the head, so the encoder's state stays valid.
        """
        if validation is not None:
            self.create_network(matrix)
            self.initialize_bias(self.compute_target_means(matrix, train))
            features = matrix.get_values(train.rows, self.columns)
            loss = PeriodLoss.from_sample(matrix, train, is_ordinal=True)
            self.network.start_from_ridge(RidgeModel.fit(features, loss))
            for _ in self.train_epochs(matrix, train, EPOCH_COUNT, LEARNING_RATE):
                pass
        self._train_head(matrix, train)

    def compute_feature_moments(self, matrix: FeatureMatrix, train: TrainingSample) -> np.ndarray:
        return compute_log_moments(matrix.get_values(train.rows, self.columns))

    def compute_target_means(self, matrix: FeatureMatrix, train: TrainingSample) -> np.ndarray:
        targets, weights = build_targets(matrix, train)
        return ((targets * weights).sum(axis=0) + 0.5) / (weights.sum(axis=0) + 1)

    def initialize_bias(self, means: np.ndarray) -> None:
        """Initialize the output bias from the target `means`."""
        logits = np.log(means[:-1] / (1 - means[:-1]))
        bias = np.append(logits - logits[0], means[-1])
        self.network.out.bias.data.copy_(torch.from_numpy(bias))

    def set_weights(self, weights: dict[str, Tensor]) -> None:
        self.network.load_state_dict(weights)
        self._state_valid_until, self._is_untrained = None, False

    def train_epochs(
        self, matrix: FeatureMatrix, train: TrainingSample, epoch_count: int, learning_rate: float
    ) -> Iterator[int]:
        """Train, and yield the epoch index after each epoch."""
        network = self.network
        torch.manual_seed(self.seed)
        rng = np.random.default_rng([self.seed, len(train.rows)])
        loss_terms = self._build_loss_terms(matrix, train)
        node, cutoff = (matrix.rows[name].to_numpy()[train.rows] for name in ("node", "cutoff"))
        step_count, rate_factor = _plan_epoch(len(node), len(np.unique(node)))
        optimizer = OneCycleAdamW(
            network.parameters(), learning_rate * rate_factor, epoch_count * step_count
        )
        for epoch in range(epoch_count):
            if self._is_untrained:
                network.reset_state(int(cutoff.max()))
                self._is_untrained = False
            elif epoch % REFRESH_INTERVAL == 0:
                self._refresh_state(int(cutoff.max()))
            network.train()
            for batch in _split_by_client(node, step_count, rng):
                output = network.apply_head(self._build_head_input(matrix, train.rows[batch]))
                optimizer.minimize_loss(compute_loss(output, *loss_terms[:, batch]))
            self._state_valid_until = None
            yield epoch

    def _train_head(self, matrix: FeatureMatrix, train: TrainingSample) -> None:
        """The contexts are computed once, so these epochs are cheap, and can batch by row."""
        network, inputs = self.network, torch.cat([*self.iter_head_inputs(matrix, train.rows)])
        torch.manual_seed(self.seed)
        rng = np.random.default_rng([self.seed, len(inputs)])
        loss_terms = self._build_loss_terms(matrix, train)
        step_count, rate_factor = _plan_epoch(len(inputs), len(inputs))
        parameters = [*network.deep.parameters(), *network.out.parameters()]
        optimizer = OneCycleAdamW(
            parameters, HEAD_LEARNING_RATE * rate_factor, HEAD_EPOCH_COUNT * step_count
        )
        network.train()
        for _ in range(HEAD_EPOCH_COUNT):
            for batch in network.to_tensor(rng.permutation(len(inputs))).tensor_split(step_count):
                output = network.apply_head(inputs.index_select(0, batch))
                optimizer.minimize_loss(compute_loss(output, *loss_terms.index_select(1, batch)))

    @torch.no_grad()
    def predict(self, matrix: FeatureMatrix, rows: np.ndarray) -> np.ndarray:
        outputs = map(self.network.apply_head, self.iter_head_inputs(matrix, rows))
        return torch.cat([output[:, 0] for output in outputs]).cpu().numpy()

    @torch.no_grad()
    def embed(self, matrix: FeatureMatrix, rows: np.ndarray) -> np.ndarray:
        """Return the activations of the last hidden layer."""
        vectors = map(self.network.deep, self.iter_head_inputs(matrix, rows))
        return torch.cat([*vectors]).cpu().numpy()

    def explain(self, matrix: FeatureMatrix, rows: np.ndarray) -> pd.DataFrame:
        """Return integrated gradients of the head, from the mean input of `rows`."""
        topics = [matrix.features[k].topic for k in self.columns] + self.network.context_topics
        sample = rows[:: len(rows) // INFERENCE_BATCH_SIZE + 1]
        reference = torch.cat([*self.iter_head_inputs(matrix, sample)]).mean(dim=0, keepdim=True)
        base_value = self.network.apply_head(reference)[0, 0].item()
        points, weights = np.polynomial.legendre.leggauss(_QUADRATURE_POINT_COUNT)
        frames = []
        for head_input in self.iter_head_inputs(matrix, rows):
            gradient_sum = torch.zeros_like(head_input)
            for point, weight in zip((points + 1) / 2, weights / 2, strict=True):
                interpolated = torch.lerp(reference, head_input, point).requires_grad_()
                output = self.network.apply_head(interpolated)[:, 0].sum()
                gradient_sum.add_(torch.autograd.grad(output, interpolated)[0], alpha=weight)
            by_column = (gradient_sum * (head_input - reference)).cpu().numpy()
            contributions = sum_by_topic(by_column, topics)
            # Distribute the quadrature residual in proportion to the contributions' magnitudes.
            logit = self.network.apply_head(head_input)[:, 0].detach().cpu().numpy()
            residual = logit - base_value - contributions.sum(axis=1)
            magnitude = contributions.abs()
            scale = residual / magnitude.sum(axis=1).clip(lower=1e-9)
            contributions += magnitude.mul(scale, axis=0)
            frames.append(contributions.assign(**{BASE_VALUE_COLUMN: np.float32(base_value)}))
        return pd.concat(frames, ignore_index=True)

    def save(self, stem: Path) -> None:
        weights = {name: tensor.cpu().clone() for name, tensor in self.network.state_dict().items()}
        stem.with_suffix(".safetensors").write_bytes(save(weights))

    def save_memory(self, stem: Path) -> None:
        self.network.save_memory(stem)

    def save_cache(self, stem: Path) -> None:
        self.network.save_state(stem.with_suffix(_STATE_SUFFIX))

    def load(self, matrix: FeatureMatrix, stem: Path) -> None:
        self.create_network(matrix)
        self.set_weights(load_file(stem.with_suffix(".safetensors")))
        if (state_path := stem.with_suffix(_STATE_SUFFIX)).exists():
            self.network.load_state(state_path)
            self._state_valid_until = _get_last_cutoff(matrix)

    def _refresh_state(self, until: int) -> None:
        self.network.eval()
        if self._state_valid_until is None or self._state_valid_until < until:
            with torch.no_grad():
                self.network.refresh_state(until)
            self._state_valid_until = until

    def _build_loss_terms(self, matrix: FeatureMatrix, train: TrainingSample) -> Tensor:
        logits = self.network.compute_linear_logits(matrix.get_values(train.rows, self.columns))
        return self.network.to_tensor(build_loss_terms(matrix, train, logits))

    def _build_head_input(self, matrix: FeatureMatrix, rows: np.ndarray) -> Tensor:
        features = matrix.get_values(rows, self.columns)
        return self.network.build_head_input(features, self.network.encode_context(rows))

    @torch.no_grad()
    def iter_head_inputs(self, matrix: FeatureMatrix, rows: np.ndarray) -> Iterator[Tensor]:
        self._refresh_state(_get_last_cutoff(matrix))
        for start in range(0, len(rows), INFERENCE_BATCH_SIZE):
            yield self._build_head_input(matrix, rows[start : start + INFERENCE_BATCH_SIZE])


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name.startswith("cuda") and not torch.cuda.is_available():
        raise InputError(f"--device {name} was requested, but PyTorch finds no CUDA device.")
    return torch.device(name)


def _get_last_cutoff(matrix: FeatureMatrix) -> int:
    return int(matrix.rows["cutoff"].iloc[-1])


def _plan_epoch(row_count: int, max_step_count: int) -> tuple[int, float]:
    """Return the steps of an epoch, and the factor of the learning rate for that batch size."""
    step_count = min(max(STEPS_PER_EPOCH, row_count // MAX_BATCH_SIZE), max_step_count)
    return step_count, max(row_count / step_count / REFERENCE_BATCH_SIZE, 1) ** 0.5


def _split_by_client(
    node: np.ndarray, step_count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return batches of indices into `node`, with all rows of a client in the same batch."""
    clients, client = np.unique(node, return_inverse=True)
    batch = (rng.permutation(len(clients)) % step_count)[client]
    return np.split(np.argsort(batch, kind="stable"), np.cumsum(np.bincount(batch))[:-1])
