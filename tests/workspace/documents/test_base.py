import json

import pytest

import churnviz
from churnviz.errors import DamagedRunError
from churnviz.workspace.documents.base import ConfidenceInterval
from churnviz.workspace.documents.model_comparison import ModelComparison


def test_the_model_comparison_has_exactly_the_stored_keys_and_values(demo_run):
    assert ModelComparison.read(demo_run).model_dump() == demo_run.document("ladder")


def test_a_document_without_a_required_key_is_reported_as_damaged(demo_workspace):
    run = churnviz.open_run(demo_workspace)
    document = run.document("ladder")
    del document["served"]
    (run.directory / "ladder.json").write_text(json.dumps(document))
    with pytest.raises(DamagedRunError, match=r"ladder\.json"):
        ModelComparison.read(run)


def test_nan_cannot_be_stored():
    with pytest.raises(ValueError, match="finite number"):
        ConfidenceInterval(value=float("nan"))
