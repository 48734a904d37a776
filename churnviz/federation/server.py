"""The federation server: negotiates the terms and averages the weights. It holds no data."""

import hmac
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import reduce
from importlib.metadata import version
from statistics import mode
from typing import Any

import numpy as np
from pydantic import BaseModel

from churnviz.data.rule import ChurnRule
from churnviz.errors import InputError
from churnviz.federation import messages, transport
from churnviz.federation.messages import ExampleCount, FederationMessage, Handshake, Timeframe
from churnviz.federation.negotiation import negotiate_terms
from churnviz.federation.transport import Arrays, BranchUnavailableError, ClientProxy
from churnviz.progress import ProgressCallback, ignore_progress
from churnviz.workspace.documents.federation import BranchEvaluation, FederationReport

CONTROL_TIMEOUT_SECONDS = 30


class FederationServer:
    """Coordinates training. A branch that fails is dropped, and the others continue."""

    timeframe: Timeframe
    terms: messages.TrainingTerms

    def __init__(
        self, client_manager: Any, timeout: float, progress: ProgressCallback = ignore_progress
    ) -> None:
        self._client_manager, self._timeout, self._progress = client_manager, timeout, progress
        self._branches: dict[str, ClientProxy] = {}
        self.dropped_names: list[str] = []

    def admit_branches(self, expected_count: int, should_stop: Callable[[int], bool]) -> None:
        """Wait for `expected_count` branches, or until `should_stop(admitted_count)` is true."""
        handshakes: dict[str, Handshake] = {}
        contacted_ids: set[str] = set()
        while len(handshakes) < expected_count and not should_stop(len(handshakes)):
            message = f"Waiting for branches: {len(handshakes)} of {expected_count} are here"
            self._progress(0, message)
            time.sleep(0.1)
            connected = dict(self._client_manager.all())
            handshakes = {
                name: h for name, h in handshakes.items() if self._branches[name].cid in connected
            }
            for branch in (connected[cid] for cid in connected.keys() - contacted_ids):
                contacted_ids.add(branch.cid)
                with suppress(BranchUnavailableError):
                    hello = _send_message(branch, "hello", FederationMessage(), Handshake)
                    if rejection := _find_rejection_reason(hello, handshakes):
                        _reject_branch(branch, rejection)
                    else:
                        handshakes[hello.name], self._branches[hello.name] = hello, branch
        self._branches = {name: self._branches[name] for name in sorted(handshakes)}
        rules = {name: handshakes[name].rule.description for name in self._branches}
        for name, description in rules.items():
            if description != (majority := mode(rules.values())):
                reason = (
                    f"the others predict who {majority}. Set that under [churn] in churnviz.toml"
                )
                _reject_branch(self._branches.pop(name), reason)
                self.dropped_names.append(name)
        if len(self._branches) < 2:
            raise InputError(f"A federation takes two branches, and {len(self._branches)} joined.")
        joined = [handshakes[name] for name in self._branches]
        rule = reduce(ChurnRule.extend_delays, (handshake.rule for handshake in joined))
        self.timeframe = Timeframe(rule=rule, end=min(handshake.end for handshake in joined))

    def train_model(self, seed: int, rounds: int) -> FederationReport:
        """Train on the training period, evaluate on the later periods, then refit on all."""
        self._progress(0.05, "Agreeing on the inputs")
        offers = self._broadcast_request("offer", self.timeframe, [], messages.FeatureOffer)
        self.terms = negotiate_terms([offer for offer, _ in offers.values()], seed, rounds)
        replies = self._broadcast_request("prepare", self.terms, [], ExampleCount).values()
        moments = np.sum([arrays[0] for _, arrays in replies], axis=0)
        [means] = transport.aggregate([(arrays[1:], size.examples) for size, arrays in replies])
        weights = self._request_mean_weights("begin", [moments, means])
        for index in range(rounds):
            self._progress(0.15 + 0.5 * index / rounds, f"Round {index + 1} of {rounds}")
            weights = self._request_mean_weights("train", weights)
        self._progress(0.65, "Comparing with each branch's own model")
        results = self._broadcast_request("judge", FederationMessage(), weights, BranchEvaluation)
        self._progress(0.85, "Refitting on the latest periods")
        for _ in range(messages.REFIT_ROUNDS):
            weights = self._request_mean_weights("refit", weights)
        self._broadcast_request("keep", FederationMessage(), weights, FederationMessage)
        branches = [result.copy_with(name=name) for name, (result, _) in results.items()]
        return FederationReport(
            overall=aggregate_evaluations(branches),
            branches=branches,
            members=len(self._branches),
            dropped=self.dropped_names,
            period="test" if self.terms.test else "validation",
            rounds=rounds,
        )

    def send_reports(self, report: FederationReport) -> None:
        """Send each branch its own and the overall metrics, then disconnect it to build its run."""
        for name, branch in self._branches.items():
            evaluations = [evaluation for evaluation in report.branches if evaluation.name == name]
            with suppress(BranchUnavailableError):
                branch_report = report.copy_with(branches=evaluations)
                _send_message(branch, "report", branch_report, FederationMessage)
            transport.disconnect_branch(branch)

    def _request_mean_weights(self, task: str, arrays: Arrays) -> Arrays:
        replies = self._broadcast_request(task, FederationMessage(), arrays, ExampleCount).values()
        mean = transport.aggregate([(weights, size.examples) for size, weights in replies])
        return [array.astype(np.float32) for array in mean]

    def _broadcast_request[Reply: BaseModel](
        self, task: str, body: FederationMessage, arrays: Arrays, reply_type: type[Reply]
    ) -> dict[str, tuple[Reply, Arrays]]:
        def request_reply(branch: ClientProxy) -> tuple[Reply, Arrays] | None:
            with suppress(BranchUnavailableError):
                return transport.send_request(branch, task, body, arrays, reply_type, self._timeout)
            return None

        with ThreadPoolExecutor(len(self._branches)) as threads:
            responses = threads.map(request_reply, self._branches.values())
            results = dict(zip(self._branches, responses, strict=True))
        replies = {name: reply for name, reply in results.items() if reply}
        shapes = {name: tuple(a.shape for a in reply[1]) for name, reply in replies.items()}
        majority_shapes = max(shapes.values(), key=list(shapes.values()).count, default=None)
        for name in results:
            if name in replies:
                is_finite = all(np.isfinite(array).all() for array in replies[name][1])
                if is_finite and shapes[name] == majority_shapes:
                    continue
                reason = "its weights are not finite or differ in shape"
                _reject_branch(self._branches[name], reason)
            del self._branches[name]
            self.dropped_names.append(name)
        if not self._branches:
            raise InputError("Every branch disconnected. See each branch's output for the cause.")
        return {name: replies[name] for name in self._branches}


def aggregate_evaluations(branches: list[BranchEvaluation]) -> BranchEvaluation:
    """Return the row-weighted mean of the branches' metrics, since each ranks its own clients."""
    evaluated = [branch for branch in branches if branch.federated is not None]
    row_count = sum(branch.rows for branch in evaluated)
    weights, metrics = np.array([branch.rows / row_count for branch in evaluated]), {}
    for name in ("federated", "local", "central", "gain_error"):
        values = [getattr(branch, name) for branch in evaluated]
        if values and None not in values:
            terms = weights * values
            metrics[name] = float(np.hypot.reduce(terms) if "error" in name else terms.sum())
    churner_count = sum(branch.leavers for branch in evaluated)
    return BranchEvaluation(name="All branches", rows=row_count, leavers=churner_count, **metrics)


def _find_rejection_reason(handshake: Handshake, admitted: dict[str, Handshake]) -> str | None:
    if not hmac.compare_digest(handshake.secret.encode(), transport.get_secret().encode()):
        return f"its {transport.SECRET_VARIABLE} is not the server's"
    if handshake.version != version("churnviz"):
        return f"the server runs churnviz {version('churnviz')}"
    if handshake.name in admitted:
        return "another has the same name. Choose one with --name"
    return None


def _reject_branch(branch: ClientProxy, reason: str) -> None:
    with suppress(BranchUnavailableError):
        _send_message(branch, "refuse", messages.Rejection(reason=reason), FederationMessage)


def _send_message[Reply: BaseModel](
    branch: ClientProxy, task: str, body: BaseModel, reply_type: type[Reply]
) -> Reply:
    return transport.send_request(branch, task, body, [], reply_type, CONTROL_TIMEOUT_SECONDS)[0]
