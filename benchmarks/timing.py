"""The time and memory of a command, with all of its processes.

Private memory is what the system cannot evict. Resident memory adds the pages of mapped files,
which the system evicts when memory is short, and counts a shared page once.
"""

import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import numpy as np
import psutil


def measure_memory(process):
    """Return the private and the resident GB of `process`."""
    memory = process.memory_full_info()
    return np.array([memory.rss - memory.shared, memory.pss]) / 1e9


@contextmanager
def sample_periodically(take_sample, interval_seconds):
    """Call `take_sample` in a thread until the block ends, using at most a twentieth of a core."""
    stopped = threading.Event()

    def take_samples():
        cpu_seconds = 0
        while not stopped.wait(max(interval_seconds, 20 * cpu_seconds)):
            started_at = time.thread_time()
            with suppress(psutil.Error):  # A process has just ended.
                take_sample()
            cpu_seconds = time.thread_time() - started_at

    thread = threading.Thread(target=take_samples)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def profile_command(*arguments, output=subprocess.DEVNULL, checkout=None):
    """Return the seconds, the peak private and resident GB, and the CPU seconds.

    `checkout` holds another version to run.
    """
    command_line = [sys.executable, "-m", "churnviz", *map(str, arguments)]
    environment = os.environ | ({"PYTHONPATH": str(checkout)} if checkout else {})
    started_at, peaks = time.perf_counter(), np.zeros(2)
    process = psutil.Popen(command_line, stdout=output, cwd=checkout, env=environment)

    cpu_seconds = {}

    def update_peaks():
        processes = [process, *process.children(recursive=True)]
        np.maximum(peaks, sum(map(measure_memory, processes)), out=peaks)
        cpu_seconds.update({item.pid: sum(item.cpu_times()[:2]) for item in processes})

    with sample_periodically(update_peaks, 0.5):
        if process.wait():
            raise SystemExit(f"churnviz {arguments[0]} failed.")
    return time.perf_counter() - started_at, *peaks, sum(cpu_seconds.values())


def measure_command(*arguments, output=subprocess.DEVNULL):
    """Return the seconds and the peak private GB of a command."""
    return profile_command(*arguments, output=output)[:2]
