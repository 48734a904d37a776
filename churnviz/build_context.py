"""The workers, device and progress bar that the stages of one command share."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass

from churnviz.build_methods import DatedMethod, FlatMethod, get_method_class
from churnviz.data.dataset import Dataset
from churnviz.progress import ProgressCallback, StageTracker
from churnviz.workers import WorkerPools

STAGE_MESSAGES = {
    "read": "Reading the data",
    "federate": "Waiting for the server",
    "inputs": "Working out each client's inputs",
    "embed": "Embedding the graphs",
    "train": "Training and comparing the models",
    "score": "Scoring every client",
    "finish": "Testing for spread and shocks",
    "study": "Running the papers' comparisons",
}

type StageSchedule = Mapping[str, float]
"""For each stage of a command, the fraction of the progress bar at which the stage ends."""


@dataclass(frozen=True)
class BuildContext:
    """Where the stages of one command run, and how they report progress."""

    workers: WorkerPools
    device: str
    stages: StageTracker
    schedule: StageSchedule

    def enter_stage(self, name: str) -> AbstractContextManager[ProgressCallback]:
        return self.stages(name, self.schedule[name], STAGE_MESSAGES[name])

    def get_method(self, data: Dataset) -> DatedMethod | FlatMethod:
        return get_method_class(data.rule)(self.workers, self.device)


def create_context(
    workers: WorkerPools, device: str, progress: ProgressCallback, schedule: StageSchedule
) -> BuildContext:
    return BuildContext(workers, device, StageTracker(progress), schedule)
