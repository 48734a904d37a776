"""Progress callbacks for long-running work."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

ProgressCallback = Callable[[float, str], None]
"""Called with the completed fraction (0 to 1) and a status message, or "" to keep the stage's."""


def ignore_progress(fraction: float, message: str) -> None:
    """Do nothing. This is the default callback."""


def scale_progress(progress: ProgressCallback, start: float, end: float) -> ProgressCallback:
    """Return a callback that maps [0, 1] to [start, end] of `progress`."""
    return lambda fraction, message: progress(start + fraction * (end - start), message)


class StageTracker:
    """Divides one progress callback among a job's stages and records their durations."""

    def __init__(self, progress: ProgressCallback) -> None:
        self.timings: dict[str, float] = {}
        self._progress, self._completed = progress, 0.0

    @contextmanager
    def __call__(self, name: str, until: float, message: str) -> Iterator[ProgressCallback]:
        start, start_time = self._completed, time.perf_counter()
        self._progress(start, message)
        report = scale_progress(self._progress, start, until)
        yield lambda fraction, detail: report(fraction, detail or message)
        self.timings[name], self._completed = round(time.perf_counter() - start_time, 2), until
