"""The checks that the validation document of every kind of run must pass."""

import html
import re

import churnviz


def render_checked_report(run):
    """Return the text of the run's validation document."""
    page = churnviz.render_model_report(run)
    assert not re.search(r"https?:|<script|src=|href=|url\(|\bnan\b|\bNone\b", page)
    text = " ".join(html.unescape(re.sub(r"(?s)<style.*</style>|<[^>]+>", " ", page)).split())
    named_ids = set(run.sql("SELECT id FROM nodes")["id"]) & set(re.findall(r"[\w-]+", text))
    assert not [client_id for client_id in named_ids if not client_id.isdigit()]
    assert f"ROC AUC {run.document('ladder')['roc_auc']:.3f}" in text
    assert run.manifest.rule.description in text
    assert len(re.findall("<h2>", page)) == 10
    return text
