"""The Python and TOML of the current and the released manuals work."""

import ast
import inspect
import re
import shutil
import tomllib
from functools import cache
from unittest.mock import create_autospec

import pandas as pd
import pytest
from streamlit.testing.v1 import AppTest

import churnviz
from churnviz import pipeline
from churnviz.causal.doubly_robust import CrossFit
from churnviz.data.dataset import Dataset
from churnviz.data.demo import Mechanisms, Simulation
from churnviz.data.settings import DatasetSettings
from churnviz.learn.models import registry
from churnviz.learn.models.base import Model
from churnviz.ui.auth.settings import SignInSettings
from churnviz.workspace.run import Run
from tests.docs.manual import ALL_PAGES, ROOT

# The names that a code span may start with. Other dotted spans are files, keys or SQL.
SPAN_NAMESPACE = {
    "churnviz": churnviz,
    "open_run": churnviz.open_run,
    "plan": churnviz.plan,
    "run": Run,
    "Run": Run,
    "dataset": Dataset,
    "Dataset": Dataset,
    "Mechanisms": Mechanisms,
}
METHOD_OWNERS = (Dataset, Simulation, CrossFit)
"""The classes whose methods a page calls without naming an instance."""
SAMPLE_VALUES = {"NA", "North", "north", "Unsubscribed", "unsubscribed_at", "marketing_consent"}
SAMPLE_VALUES |= {"referred_by", "preferred_number", "voicemail", "Booked", "churn_flag"}
SAMPLE_VALUES |= {"expires_on", "next_review", "updated_at", "last_login", "solved_at"}
SAMPLE_VALUES |= {"renewal_date"}
SAMPLE_VALUES |= {"Attrition_Flag", "Exited", "RowNumber", "cancellation_date", "customerID"}
SAMPLE_VALUES |= {"Naive_Bayes", "CHURNVIZ_CONNECTION_BANK"}
COMPOSED_NAMES = {"churn_3m", "exit_3m"}
"""The source builds these from a prefix and a horizon."""
EXTERNAL_NAMES = {"Origin", "PATH", "strptime", "PGPASSWORD", "TMPDIR", "PrivateTmp"}
EXTERNAL_NAMES |= {"NUMBA_CACHE_DIR", "auth_request", "error_page"}


def list_code_blocks(language):
    """Return each distinct block once."""
    ids = {
        code: f"{page}:{index}"
        for page in reversed(ALL_PAGES)
        for index, code in enumerate(page.get_code_blocks(language))
    }
    return [pytest.param(code, id=block_id) for code, block_id in ids.items()]


@pytest.fixture
def example_namespace(small_bank, small_run, demo_run, tmp_path, monkeypatch):
    """Change to a directory with `exports/` and `models/`, and return the examples' free names.

    `build` checks its arguments and loads its data, but does not train. It returns the small run
    for `exports/`, and the first-run demo for the tables of that simulation.
    """

    def load_without_training(source, workspace="models", **options):
        churnviz.load(source, as_of=options.get("as_of"), settings=options.get("settings"))
        return demo_run if isinstance(source, dict) else churnviz.open_run(workspace)

    monkeypatch.chdir(tmp_path)
    shutil.copytree(small_bank, "exports")
    shutil.copytree(small_run.workspace, "models")
    build = create_autospec(pipeline.build, side_effect=load_without_training)
    monkeypatch.setattr(pipeline, "build", build)
    monkeypatch.setitem(vars(churnviz), "build", build)
    monkeypatch.setattr(registry, "MODELS", dict(registry.MODELS))
    frame = pd.read_parquet("exports/transactions.parquet")
    return {"churnviz": churnviz, "frame": frame, "SurvivalModel": Model}


@pytest.mark.parametrize("code", list_code_blocks("python"))
def test_python_example_runs(code, example_namespace, small_run):
    if "import streamlit" not in code:
        exec(code, example_namespace)
        return
    page = AppTest.from_string(code, default_timeout=60)
    page.session_state["current_run"] = small_run
    assert not page.run().exception and page.title and len(page.table[0].value)


@pytest.mark.parametrize("code", list_code_blocks("toml"))
def test_toml_example_is_valid(code):
    sections = tomllib.loads(code)
    if "access" in sections:
        SignInSettings.model_validate(sections["access"])
    elif "auth" not in sections:  # That section is Streamlit's.
        DatasetSettings.parse(code.encode())


def resolve_expression(node):
    """Return what `node` names, after checking the keywords of each call. A call is not made."""
    match node:
        case ast.Name(name) if name in SPAN_NAMESPACE:
            return SPAN_NAMESPACE[name]
        case ast.Name(name):
            owners = [owner for owner in METHOD_OWNERS if hasattr(owner, name)]
            return getattr(owners[0] if owners else churnviz, name)
        case ast.Attribute(value, name):
            owner = resolve_expression(value)
            if inspect.ismodule(owner) and not hasattr(owner, name):
                __import__(f"{owner.__name__}.{name}")
            return getattr(owner, name)
        case ast.Call(function_node, _, keywords):
            function = resolve_expression(function_node)
            inspect.signature(function).bind_partial(**{keyword.arg: None for keyword in keywords})
            return Run if function is churnviz.open_run else function


def is_python_name(span):
    root = re.match(r"(\w+)(\(.*\)$|\.(?!toml|json)\w)", span)
    return bool(root) and (root[1] in SPAN_NAMESPACE or re.fullmatch(r"\w{4,}\([\w=.]*\)", span))


@pytest.mark.parametrize("page", ALL_PAGES, ids=str)
def test_python_names_in_sentences_resolve(page, small_run, monkeypatch):
    monkeypatch.setitem(SPAN_NAMESPACE, "run", small_run)  # For attributes of the instance.
    for span in filter(is_python_name, page.code_spans):
        resolve_expression(ast.parse(span, mode="eval").body)


@pytest.mark.parametrize("span", ["run.score()", "plan(exclusions=[])", "churnviz.pipe.study"])
def test_an_unknown_name_or_keyword_does_not_resolve(span):
    assert is_python_name(span)
    with pytest.raises((AttributeError, ImportError, TypeError)):
        resolve_expression(ast.parse(span, mode="eval").body)


@cache
def read_source_words():
    paths = [*ROOT.glob("churnviz/**/*.py"), *ROOT.glob("pages/*.py")]
    return {word for path in paths for word in re.findall(r"\w+", path.read_text())}


@pytest.mark.parametrize("page", ALL_PAGES, ids=str)
def test_identifiers_in_sentences_occur_in_the_source(page, small_run):
    """This catches a class, key or column that was renamed in the source only."""
    identifiers = {span for span in page.code_spans if span.isidentifier()}
    identifiers = {name for name in identifiers if not name.endswith("_NAME")}
    unknown_names = identifiers - read_source_words() - set(small_run.scores())
    assert not unknown_names - SAMPLE_VALUES - COMPOSED_NAMES - EXTERNAL_NAMES
