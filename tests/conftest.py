import os
import shutil
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import pytest
from filelock import FileLock
from hypothesis import settings

import churnviz
from churnviz import pipeline
from churnviz.learn import training
from churnviz.workers import SINGLE_THREAD_ENV, start_workers
from churnviz.workspace.store import write_store
from tests.stubs import sitecustomize

# Matches the workers, and lets torch and LightGBM share the test process on macOS.
os.environ.update(SINGLE_THREAD_ENV)

# Stub Streamlit's IP address lookups in this process and in every child process.
STUBS_DIRECTORY = str(Path(sitecustomize.__file__).parent)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [STUBS_DIRECTORY, os.getenv("PYTHONPATH")]))

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")


DEFAULT_SEED_COUNT = training.SEED_COUNT


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "real_data" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def single_seed():
    """Train with one seed in every build of the test process, except the demo's."""
    with patch.object(training, "SEED_COUNT", 1):
        yield


@pytest.fixture(scope="module")
def warm_workers():
    """Share one worker pool among a module's builds: its startup dominates a small build."""
    with (
        start_workers() as workers,
        patch.object(pipeline, "start_workers", lambda *_: nullcontext(workers)),
    ):
        yield


@pytest.fixture(scope="session")
def real_data():
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return directory


@pytest.fixture(scope="session")
def cached_bank_factory(tmp_path_factory):
    """A function that returns a directory with a simulated bank in `data/`, built in `workspace/`.

    Test processes share it. Set CHURNVIZ_TEST_DEMO to a directory to keep it between test runs.
    Its audit entries go to a scratch workspace, because another process may be copying its store.
    """
    from churnviz.data.demo import write_demo

    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    prefix = os.environ.get("CHURNVIZ_TEST_DEMO", shared / "demo")

    shared_workspaces, scratch_workspace = set(), tmp_path_factory.mktemp("audit")

    def write_unshared_store(workspace):
        is_shared = workspace.resolve() in shared_workspaces
        return write_store(scratch_workspace if is_shared else workspace)

    def build_bank(suffix, client_count, data_seed, **options):
        directory = Path(f"{prefix}{suffix}")
        with FileLock(f"{directory}.lock"):
            if not (directory / "workspace" / "runs").exists():
                shutil.rmtree(directory, ignore_errors=True)
                write_demo(directory / "data", kind="bank", clients=client_count, seed=data_seed)
                churnviz.build(directory / "data", workspace=directory / "workspace", **options)
        shared_workspaces.add(directory.resolve() / "workspace")
        return directory

    with patch("churnviz.workspace.audit.write_store", write_unshared_store):
        yield build_bank


@pytest.fixture(scope="session")
def demo_directory(cached_bank_factory):
    """The bank of `churnviz demo --clients 6000`: 12 months and one past campaign."""
    with patch.object(training, "SEED_COUNT", DEFAULT_SEED_COUNT):
        return cached_bank_factory("", 6_000, 0)


@pytest.fixture(scope="session")
def small_bank(cached_bank_factory):
    """The data of 700 clients, up to 1 January 2026."""
    return cached_bank_factory("-small", 700, 1, as_of="2025-11-01", seed=4) / "data"


@pytest.fixture(scope="session")
def small_run(small_bank):
    """Built as of two months before the data's end. Shared by all tests, so read-only."""
    return churnviz.open_run(small_bank.parent / "workspace")


@pytest.fixture(scope="session")
def demo_run(demo_directory):
    """Shared by all tests, so read-only."""
    return churnviz.open_run(demo_directory / "workspace")


@pytest.fixture
def demo_workspace(demo_directory, tmp_path):
    """A copy of the demo's workspace that a test may change."""
    return shutil.copytree(demo_directory / "workspace", tmp_path / "workspace")


@pytest.fixture(scope="session")
def postgresql_url():
    """The URL of a private cluster, which all tests of a process share."""
    from tests.postgresql import find_programs, start_postgresql

    if not find_programs():
        stop_test = pytest.fail if os.environ.get("CHURNVIZ_REQUIRE_PROGRAMS") else pytest.skip
        stop_test("PostgreSQL is not installed: apt-get install postgresql")
    with start_postgresql() as url:
        yield url
