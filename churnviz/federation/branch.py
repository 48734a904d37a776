"""A federation branch: loads local data, handles the server's requests and writes a run."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel

from churnviz import pipeline
from churnviz.data.dataset import Dataset
from churnviz.data.flat.outcomes import require_dated
from churnviz.data.labels import get_at_risk_nodes
from churnviz.data.load import load
from churnviz.data.splits import TemporalSplit, build_training_split
from churnviz.data.timestamps import to_datetime
from churnviz.errors import InputError
from churnviz.features.matrix import FeatureMatrix, FeatureMatrixSpec, stage_dataset
from churnviz.features.spec import FeatureSpec, choose_feature_spec
from churnviz.federation import messages, negotiation, transport
from churnviz.federation.baseline import bootstrap_roc_auc, fit_baseline
from churnviz.federation.messages import ExampleCount, FederationMessage, TrainingTerms
from churnviz.federation.transport import Arrays
from churnviz.learn import training
from churnviz.learn.evaluation.metrics import has_both_classes
from churnviz.learn.models.neural import LEARNING_RATE, NeuralModel, choose_device
from churnviz.learn.models.registry import TGN
from churnviz.learn.models.tgn import Tgn
from churnviz.learn.sampling import draw_samples
from churnviz.learn.tasks import ModelJob
from churnviz.progress import ProgressCallback, ignore_progress
from churnviz.workers import start_workers
from churnviz.workspace.documents.federation import BranchEvaluation, FederationReport
from churnviz.workspace.erasure.later_reads import drop_erased_clients
from churnviz.workspace.feed_history import check_workspace_feed
from churnviz.workspace.run import Run
from churnviz.workspace.runs import open_run, stage_run

# "inputs" runs within "federate", once the server has sent the terms.
_STAGE_SCHEDULE = {
    "read": 0.05,
    "inputs": 0.1,
    "federate": 0.6,
    "train": 0.8,
    "score": 0.95,
    "finish": 1,
}

type _Reply = tuple[ExampleCount, Arrays]


def join_federation(
    source: Path,
    workspace: Path,
    address: str,
    *,
    name: str | None = None,
    ca_file: Path | None = None,
    as_of: str | None = None,
    settings: Path | None = None,
    device: str = "auto",
    connect_timeout: float = 600,
    server_timeout: float = transport.SERVER_TIMEOUT_SECONDS,
    progress: ProgressCallback = ignore_progress,
) -> Run:
    transport.validate_server_options(address, ca_file)
    choose_device(device)
    torch.set_num_threads(1)
    with start_workers() as pools, ThreadPoolExecutor(1) as local_executor:
        workers = replace(pools, neural=local_executor)  # torch is already loaded here.
        context = pipeline.create_context(workers, device, progress, _STAGE_SCHEDULE)
        with context.enter_stage("read"):
            data = drop_erased_clients(workspace, load(source, as_of=as_of, settings=settings))
            require_dated(data, "Federated models")
            feed = check_workspace_feed(workspace, data)
        with stage_run(workspace) as directory:
            with context.enter_stage("federate") as stage_progress:
                name = name or data.metadata.name
                branch = FederationBranch(name, data, directory, context, stage_progress)
                transport.serve_requests(
                    address, ca_file, branch.handle_request, connect_timeout, server_timeout
                )
            if branch.report is None:
                raise InputError(f"The server at {address} ended before the training did.")
            branch.report.write(directory)
            matrix, split, seed = branch.matrix, branch.split, branch.terms.seed
            logits = {TGN.name: branch.holdout_logits}
            trained = pipeline.train_models(
                context, matrix, split, branch.feature_spec, seed, logits
            )
            member_count = branch.report.members
            note = f"The TGN was trained across {member_count} branches; the rest here alone."
            notes = [note, *trained.notes]
            provenance = pipeline.RunProvenance("federate", directory.name, seed, notes, feed)
            pipeline.write_run(context, matrix, provenance, trained.bundle, trained.refit)
    return open_run(workspace, directory.name)


class FederationBranch:
    """Handles the server's requests. Only the replies of `handle_request` leave the branch."""

    terms: TrainingTerms
    matrix: FeatureMatrix
    split: TemporalSplit
    feature_spec: FeatureSpec
    holdout_logits: np.ndarray
    """Federated logits before the refit, with shape [seed, holdout row]."""
    report: FederationReport | None = None

    def __init__(
        self,
        name: str,
        data: Dataset,
        staging_directory: Path,
        context: pipeline.BuildContext,
        progress: ProgressCallback,
    ) -> None:
        self.name, self.data, self.staging_directory = name, data, staging_directory
        self.context, self.progress = context, progress
        self._round_count = 0
        self._models: list[NeuralModel] = []
        self._epoch_iterators: list[Iterator[int]] = []

    def handle_request(self, task: str, body: str, arrays: Arrays) -> tuple[BaseModel, Arrays]:
        match task:
            case "hello":
                return messages.Handshake(
                    name=self.name[:100],
                    secret=transport.get_secret(),
                    version=version("churnviz"),
                    rule=self.data.rule,
                    end=self.data.end,
                ), []
            case "offer":
                return self._create_offer(messages.Timeframe.model_validate_json(body)), []
            case "prepare":
                return self._prepare_training(TrainingTerms.model_validate_json(body))
            case "begin":
                return self._initialize_weights(*arrays)
            case "train" | "refit":
                return self._train_round(arrays)
            case "judge":
                return self._evaluate_models(arrays), []
            case "keep":
                self._set_weights(arrays)
                for model in self._models:
                    job = ModelJob(self.matrix, TGN, model.seed, self.context.device)
                    job.save_model(model, self.staging_directory)
                self._models, self._epoch_iterators = [], []
            case "report":
                self.report = FederationReport.model_validate_json(body)
            case _:
                reason = messages.Rejection.model_validate_json(body).reason
                raise InputError(f"The server rejected this branch: {reason}.")
        return FederationMessage(), []

    def _create_offer(self, timeframe: messages.Timeframe) -> messages.FeatureOffer:
        self.data = replace(load(self.data, to_datetime(timeframe.end)), rule=timeframe.rule)
        if (client_count := len(get_at_risk_nodes(self.data))) < messages.MIN_CLIENTS:
            raise InputError(
                f"This branch has too few clients ({client_count}) to keep their data private."
            )
        self.split = build_training_split(self.data)
        self.feature_spec = choose_feature_spec(self.data)
        return negotiation.create_feature_offer(self.data, self.feature_spec, self.split)

    def _prepare_training(self, terms: TrainingTerms) -> _Reply:
        self.terms = terms
        self.feature_spec = negotiation.align_feature_spec(self.feature_spec, terms)
        self.split = negotiation.align_split(self.split, terms, self.data)
        spec = FeatureMatrixSpec.from_split(self.data, self.feature_spec, self.split, terms.seed)
        staged = stage_dataset(self.staging_directory, self.data)
        self.matrix = pipeline.compute_features(self.context, staged, spec)
        self.split = training.validate_split(self.split, self.matrix)
        seeds = training.get_model_seeds(terms.seed)
        device = self.context.device
        self._models = [NeuralModel(Tgn, TGN.feature_groups, seed, device) for seed in seeds]
        for model in self._models:
            model.create_network(self.matrix)
        self._start_training(self.split.train, terms.rounds, LEARNING_RATE)
        first_model, rows = self._models[0], self._sample.rows
        moments = negotiation.suppress_rare_moments(
            first_model.compute_feature_moments(self.matrix, self._sample),
            self.matrix.get_values(rows, first_model.columns),
            self.matrix.rows["node"].to_numpy()[rows],
        )
        means = first_model.compute_target_means(self.matrix, self._sample)
        return self._count_examples(), [moments, means]

    def _initialize_weights(self, moments: np.ndarray, means: np.ndarray) -> _Reply:
        for model in self._models:
            model.network.scaler.fit_moments(moments)
            model.initialize_bias(means)
        return self._count_examples(), self._get_weights()

    def _train_round(self, weights: Arrays) -> _Reply:
        """Train one epoch from the shared `weights`. The optimizer state stays local."""
        self._round_count += 1
        fraction = self._round_count / (self.terms.rounds + messages.REFIT_ROUNDS)
        self.progress(0.1 + 0.9 * fraction, f"Round {self._round_count}")
        self._set_weights(weights)
        for epochs in self._epoch_iterators:
            next(epochs)
        return self._count_examples(), self._get_weights()

    def _evaluate_models(self, weights: Arrays) -> BranchEvaluation:
        self._set_weights(weights)
        matrix, split = self.matrix, self.split
        holdout_rows = matrix.get_rows(split.validation + split.test)
        self.holdout_logits = np.array([m.predict(matrix, holdout_rows) for m in self._models])
        baseline_logits = fit_baseline(matrix, split, self.terms.seed, self.context, holdout_rows)
        self._start_training(split.finished, messages.REFIT_ROUNDS, LEARNING_RATE / 2)

        rows = matrix.rows.iloc[holdout_rows]
        reported_mask = rows["cutoff"].isin(self.terms.test or self.terms.validation).to_numpy()
        rows = rows[reported_mask]
        metrics = {}
        if has_both_classes(rows):
            federated = bootstrap_roc_auc(rows, self.holdout_logits.mean(axis=0)[reported_mask])
            local = bootstrap_roc_auc(rows, baseline_logits[reported_mask])
            gain_error = np.nanstd(federated - local)
            metrics = {"federated": federated[0], "local": local[0], "gain_error": gain_error}
        churner_count = int(rows["label"].sum())
        return BranchEvaluation(name=self.name, rows=len(rows), leavers=churner_count, **metrics)

    def _start_training(self, cutoffs: list[int], round_count: int, learning_rate: float) -> None:
        [self._sample] = draw_samples(self.matrix, self.terms.seed, cutoffs)
        self._epoch_iterators = [
            model.train_epochs(self.matrix, self._sample, round_count, learning_rate)
            for model in self._models
        ]

    def _count_examples(self) -> ExampleCount:
        return ExampleCount(examples=round(float(self._sample.weight.sum())))

    def _get_weights(self) -> Arrays:
        parameters = (tensor for model in self._models for tensor in model.network.parameters())
        return [tensor.detach().cpu().numpy() for tensor in parameters]

    def _set_weights(self, weights: Arrays) -> None:
        arrays = iter(weights)
        for model in self._models:
            parameters = model.network.named_parameters()
            shared = {name: torch.tensor(next(arrays)) for name, _ in parameters}
            model.set_weights(model.network.state_dict() | shared)
