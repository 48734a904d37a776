import pytest

import churnviz
from benchmarks.trends import store_dataset


@pytest.fixture(scope="session")
def store_tables(tmp_path_factory):
    """Returns a function that stores `churnviz.load(source, ...)` as a run without models."""

    def store_source(source, as_of=None, **settings):
        data = churnviz.load(source, as_of, settings=settings or None)
        return store_dataset(data, tmp_path_factory.mktemp("workspace"))

    return store_source
