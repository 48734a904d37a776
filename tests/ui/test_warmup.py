from unittest.mock import patch

from churnviz.ui import warmup
from churnviz.workspace.run import Run
from tests.ui.rendering import render_page


def test_the_overview_queries_no_risk_after_the_warmup(demo_run, monkeypatch, caplog):
    monkeypatch.setattr(warmup, "MIN_CLIENT_COUNT", 0)
    monkeypatch.setattr(warmup, "_seen_keys", set())
    warmup.start_warmup(demo_run).join()
    assert warmup.start_warmup(demo_run) is None
    assert not [record for record in caplog.records if record.name == warmup.__name__]
    with patch.object(Run, "sql", autospec=True, side_effect=Run.sql) as sql:
        render_page(demo_run, "overview")
    assert [call.args[1] for call in sql.call_args_list if "risk" in call.args[1]] == []
