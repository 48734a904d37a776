"""A federation on one machine, compared with a central model trained on the pooled rows."""

import os
import secrets
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

import numpy as np

from churnviz.data.dataset import Dataset
from churnviz.data.flat.outcomes import require_dated
from churnviz.data.splits import build_training_split, split_cutoffs
from churnviz.data.timestamps import to_datetime
from churnviz.errors import InputError
from churnviz.features.matrix import FeatureMatrixSpec, stage_dataset
from churnviz.features.spec import choose_feature_spec
from churnviz.federation import transport
from churnviz.federation.baseline import bootstrap_roc_auc, fit_baseline
from churnviz.federation.negotiation import align_split
from churnviz.federation.partitions import (
    create_directory_names,
    require_partitionable,
    split_by_branch,
    write_partition,
)
from churnviz.federation.server import FederationServer, aggregate_evaluations
from churnviz.pipeline import compute_features, create_context
from churnviz.progress import ProgressCallback, ignore_progress, scale_progress
from churnviz.workers import SINGLE_THREAD_ENV, start_workers
from churnviz.workspace.documents.federation import FederationReport
from churnviz.workspace.paths import create_workspace

REPLY_TIMEOUT_SECONDS = 6 * 3_600


@dataclass(frozen=True)
class FederationTrialResult:
    report: FederationReport
    workspaces: dict[str, str]
    """The workspace of each branch that stored a run."""
    failures: dict[str, str]
    """The error message of each other branch."""


def run_federation_trial(
    data: Dataset, workspace: Path, seed: int, rounds: int, progress: ProgressCallback
) -> FederationTrialResult:
    """Run each partition in its own process, with its data and run in `workspace/branches/`."""
    require_dated(data, "Federated models")
    require_partitionable(data)
    split_cutoffs(data, dense=False)  # Fail once here on too short a history, not in every branch.
    partitions = split_by_branch(data)
    create_workspace(workspace)
    slugs = create_directory_names(list(partitions))
    directories = {name: workspace / "branches" / slug for name, slug in slugs.items()}
    # Other users of this machine can reach its loopback too.
    os.environ.setdefault(transport.SECRET_VARIABLE, secrets.token_hex(16))
    with (
        transport.start_server("127.0.0.1:0", None, None) as (clients, address),
        ExitStack() as stack,
    ):
        processes, logs = {}, {}
        for name, nodes in partitions.items():
            write_partition(data, name, nodes, directories[name] / "data")
            logs[name] = stack.enter_context(TemporaryFile("w+"))
            process = _start_branch_process(name, directories[name], data, address, logs[name])
            processes[name] = stack.enter_context(process)
            stack.callback(process.kill)

        def is_admission_complete(admitted_count: int) -> bool:
            return admitted_count >= sum(process.poll() is None for process in processes.values())

        server = FederationServer(clients, REPLY_TIMEOUT_SECONDS, scale_progress(progress, 0, 0.7))
        try:
            server.admit_branches(len(partitions), is_admission_complete)
            report = server.train_model(seed, rounds)
        except InputError as error:
            texts = {name: _read_error_message(log) for name, log in logs.items()}
            reasons = [f"{name}: {text}" for name, text in texts.items() if text]
            raise InputError(" ".join([str(error), *reasons])) from None
        progress(0.7, "Training the central model")
        report = _add_central_metrics(report, data, partitions, server)
        server.send_reports(report)
        progress(0.85, "Each branch is building its run")
        failures = {
            name: _read_error_message(logs[name])
            or "It stopped unexpectedly, perhaps for lack of memory."
            for name, process in processes.items()
            if process.wait() != 0
        }
    workspaces = {name: str(path) for name, path in directories.items() if name not in failures}
    return FederationTrialResult(report, workspaces, failures)


def _start_branch_process(
    name: str, workspace: Path, data: Dataset, address: str, log: IO[str]
) -> subprocess.Popen:
    command = [sys.executable, "-P", "-m", "churnviz", "federate", "join"]
    command += [f"--server={address}", f"--name={name}", f"--workspace={workspace}"]
    command += [f"--as-of={to_datetime(data.end)}", "--wait=5"]
    python_path = filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")])
    environment = os.environ | SINGLE_THREAD_ENV | {"PYTHONPATH": os.pathsep.join(python_path)}
    environment |= {"LOKY_MAX_CPU_COUNT": "1", "CHURNVIZ_PROGRESS_FILE": ""}
    command.append(str((workspace / "data").resolve()))
    return subprocess.Popen(command, env=environment, stdout=log, stderr=log)


def _read_error_message(log: IO[str]) -> str:
    log.seek(0)
    _, separator, message = log.read().rpartition("\nError: ")
    return message.strip() if separator else ""


def _add_central_metrics(
    report: FederationReport,
    data: Dataset,
    partitions: dict[str, np.ndarray],
    server: FederationServer,
) -> FederationReport:
    """Train a central model on all data, cross-branch links too, and evaluate on the same rows."""
    data, terms = replace(data, rule=server.timeframe.rule), server.terms
    split = align_split(build_training_split(data), terms, data)
    with TemporaryDirectory() as temp_directory, start_workers() as workers:
        context = create_context(workers, "auto", ignore_progress, {"inputs": 1})
        spec = FeatureMatrixSpec.from_split(data, choose_feature_spec(data), split, terms.seed)
        staged = stage_dataset(Path(temp_directory, "drafts", "central"), data)
        matrix = compute_features(context, staged, spec)
        reported_rows = matrix.get_rows(split.evaluation_cutoffs)
        logits = fit_baseline(matrix, split, terms.seed, context, reported_rows)
        rows = matrix.rows.iloc[reported_rows]
    branches = []
    for evaluation in report.branches:
        branch_mask, central = rows["node"].isin(partitions[evaluation.name]).to_numpy(), None
        if evaluation.federated is not None:
            central = float(bootstrap_roc_auc(rows[branch_mask], logits[branch_mask])[0])
        branches.append(evaluation.copy_with(central=central))
    return report.copy_with(branches=branches, overall=aggregate_evaluations(branches))
