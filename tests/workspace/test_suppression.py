"""Test every suppression reason against every output: commands, Python, downloads and pages.

The expected reasons come from the fixture's ids and the run's raw tables, never from the policy.
"""

import io
import json
import re
import shutil
from dataclasses import dataclass
from unittest.mock import patch

import networkx as nx
import pandas as pd
import pytest
from typer.testing import CliRunner

import churnviz
from churnviz.cli import app
from churnviz.retention.campaigns import records
from churnviz.retention.campaigns.draft import CampaignRequest, prepare_draft
from churnviz.retention.campaigns.import_files import import_campaign_file, import_outcomes_file
from churnviz.retention.presets import build_single_action_scenario
from churnviz.streaming import service
from churnviz.streaming.replay_source import open_replay
from churnviz.streaming.service import run_stream
from churnviz.workspace.live_scores import LiveScores
from churnviz.workspace.queries.communities import query_community_numbers
from churnviz.workspace.run import Run
from tests.ui.rendering import render_page

LABELS = {
    "opted_out": "Do not contact",
    "live_holdout": "In a live hold-out",
    "live_campaign": "In a live campaign",
    "cooling_down": "Cooling down",
    "gone": "Already gone",
}
EMAIL_EVERYONE = build_single_action_scenario("generic_email")


@dataclass
class SuppressionFixture:
    run: Run
    scores: pd.DataFrame
    """The stored table, the riskiest first."""
    reasons: dict[str, str]
    """The expected reason of each suppressed client."""
    own_ids: list[str]
    """The treated clients of the campaign "own", which overlaps every planted reason."""
    hub_id: str
    community: int

    def filter_contactable(self, client_ids):
        return [client_id for client_id in client_ids if client_id not in self.reasons]

    def assert_covers_every_reason(self, client_ids):
        assert {self.reasons.get(client_id) for client_id in client_ids} == {*LABELS, None}

    def assert_marked(self, client_ids, reasons):
        self.assert_covers_every_reason(client_ids)
        actual = dict(zip(client_ids, reasons, strict=True))
        actual = {key: value for key, value in actual.items() if pd.notna(value)}
        assert actual == {key: self.reasons[key] for key in client_ids if key in self.reasons}

    def invoke_command(self, *arguments):
        arguments = [*map(str, arguments), f"--workspace={self.run.workspace}"]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def encode_csv(**columns):
    return "upload.csv", pd.DataFrame(columns).to_csv(index=False).encode()


def read_csv(source):
    return pd.read_csv(source, dtype={"client_id": str})


def import_assignments(run, name, treated_ids, holdout_ids, days_ago):
    time = pd.Timestamp(run.manifest.as_of, unit="s") - pd.Timedelta(days=days_ago)
    actions = ["call"] * len(treated_ids) + ["control"] * len(holdout_ids)
    file = encode_csv(client_id=[*treated_ids, *holdout_ids], time=time, action=actions)
    return import_campaign_file(run, name, file)


@pytest.fixture(scope="module")
def workspace(demo_directory, tmp_path_factory):
    """The demo with a replay, and with each suppression reason among every list's candidates."""
    directory = tmp_path_factory.mktemp("suppression") / "workspace"
    run = churnviz.open_run(shutil.copytree(demo_directory / "workspace", directory))
    scores = run.sql("FROM scores ORDER BY risk DESC, node")
    opted_out_ids = run.sql("SELECT id FROM nodes WHERE do_not_contact")["id"]
    eligible = scores[~scores["client_id"].isin(opted_out_ids)]
    hub = eligible.nlargest(1, "contacts").iloc[0]
    contacts = run.sql(
        "SELECT contact FROM ties WHERE node = $node AND cutoff = $today",
        node=int(hub["node"]),
        today=run.manifest.as_of,
    )["contact"]
    run_stream(run, open_replay(run, None, "2026-01-03", None, None))
    replay = LiveScores(run, "replay")
    eligible = eligible[eligible["client_id"].isin(replay.read_risks()["client_id"])]
    candidate_groups = [
        eligible,
        eligible[eligible["client_id"].isin(replay.read_alerts(50)["client_id"])],
        eligible[eligible["segment"] == "hub"],
        eligible[eligible["community"] == hub["community"]],
        eligible[eligible["policy_impact"] > 0],
        eligible[eligible["node"].isin(contacts)],
    ]
    ids_by_reason = {reason: [] for reason in LABELS}
    reasons = {}
    for group in candidate_groups:
        client_ids = group["client_id"][~group["client_id"].isin(reasons)]
        for reason, client_id in zip(LABELS, client_ids, strict=False):
            ids_by_reason[reason].append(client_id)
            reasons[client_id] = reason
    unused_ids = [key for key in eligible["client_id"][::-1] if key not in reasons][:12]

    stored_scores = pd.read_parquet(run.directory / "scores.parquet")
    stored_scores["probably_gone"] = stored_scores["client_id"].isin(ids_by_reason["gone"])
    stored_scores.to_parquet(run.directory / "scores.parquet", index=False)
    import_assignments(
        run, "live", ids_by_reason["live_campaign"], ids_by_reason["live_holdout"], 3
    )
    past = import_assignments(run, "past", ids_by_reason["cooling_down"], unused_ids[:2], 60)
    opt_outs = encode_csv(client_id=ids_by_reason["opted_out"], do_not_contact="yes")
    import_outcomes_file(run.workspace, past, opt_outs)
    # Overlapping members would change reason, so "own" shares only those with an earlier one.
    own_ids = [
        *ids_by_reason["opted_out"],
        *ids_by_reason["live_holdout"],
        *ids_by_reason["live_campaign"],
    ]
    own_ids += unused_ids[2:10]
    import_assignments(run, "own", own_ids, unused_ids[10:], 1)
    reasons |= dict.fromkeys(unused_ids[2:10], "live_campaign")
    reasons |= dict.fromkeys(unused_ids[10:], "live_holdout")
    reasons |= dict.fromkeys(opted_out_ids, "opted_out")
    unscored_ids = set(run.sql("SELECT id FROM nodes")["id"]) - set(scores["client_id"])
    reasons = dict.fromkeys(unscored_ids, "gone") | reasons

    run = churnviz.open_run(directory)
    return SuppressionFixture(
        run, scores, reasons, own_ids, hub["client_id"], int(hub["community"])
    )


@pytest.fixture
def workspace_copy(workspace, tmp_path):
    """A copy that a test may change."""
    run = churnviz.open_run(shutil.copytree(workspace.run.workspace, tmp_path / "workspace"))
    return SuppressionFixture(**vars(workspace) | {"run": run, "reasons": dict(workspace.reasons)})


def test_export_scores_marks_every_reason(workspace, tmp_path):
    output = workspace.invoke_command("export", "scores", "--out", tmp_path / "s.csv", "--json")
    for table in (read_csv(tmp_path / "s.csv"), workspace.run.scores()):
        assert table["client_id"].tolist() == workspace.scores["client_id"].tolist()
        workspace.assert_marked(table["client_id"], table["suppression_reason"])
        assert table["do_not_contact"].equals(table["suppression_reason"] == "opted_out")
    assert json.loads(output)["suppressed"] == table["suppression_reason"].count()


def test_stream_output_marks_every_reason(workspace_copy, tmp_path):
    with patch("signal.signal"):
        output_file = tmp_path / "risks.csv"
        options = ["--demo", "--until=2026-01-01", "--out", output_file]
        workspace_copy.invoke_command("stream", *options)
    table = read_csv(output_file)
    workspace_copy.assert_marked(table["client_id"], table["suppression_reason"])
    assert table["do_not_contact"].equals(table["suppression_reason"] == "opted_out")


def test_python_plan_offers_everyone_but_the_suppressed(workspace):
    expected_ids = workspace.filter_contactable(workspace.scores["client_id"])
    plan = churnviz.plan(workspace.run, scenario=EMAIL_EVERYONE, exclude=expected_ids[:3])
    assert set(plan.clients["client_id"]) == set(expected_ids[3:])

    plan = churnviz.plan(workspace.run, scenario=EMAIL_EVERYONE.copy_with(include_gone=True))
    added_ids = set(plan.clients["client_id"]) - set(expected_ids)
    assert [workspace.reasons[client_id] for client_id in added_ids] == ["gone"] * 6


def test_plan_command_and_report_state_the_delivered_count(workspace, demo_run, tmp_path):
    workspace.assert_covers_every_reason(churnviz.plan(demo_run).clients["client_id"])
    output = workspace.invoke_command("plan", "--out", tmp_path / "plan.csv")
    client_ids = read_csv(tmp_path / "plan.csv")["client_id"].tolist()
    assert client_ids == workspace.filter_contactable(client_ids)
    assert f"Wrote {len(client_ids):,} clients" in output
    workspace.invoke_command("report", "--out", tmp_path / "report.html")
    for text in (" ".join(output.split()), (tmp_path / "report.html").read_text()):
        assert f"on {len(client_ids):,} clients should keep" in text
        assert "in a live hold-out: 8; in a live campaign: 14; cooling down: 6;" in text


def test_a_draft_counts_and_omits_every_reason(workspace):
    expected_ids = workspace.filter_contactable(workspace.scores["client_id"])
    draft = prepare_draft(
        workspace.run, CampaignRequest(EMAIL_EVERYONE, suppressed=frozenset(expected_ids[:3]))
    )
    assert set(draft.members["client_id"]) == set(expected_ids[3:])
    counts = workspace.scores["client_id"].map(workspace.reasons).map(LABELS).value_counts()
    assert draft.exclusions == {**counts, "On the suppression list": 3}


def test_a_campaign_export_applies_every_reason_except_its_own_membership(workspace, tmp_path):
    expected_ids = sorted(workspace.own_ids[-8:])
    page = render_page(workspace.run, "campaigns", {"campaign:download": True}, campaign="own")
    assert page.download_ids("own-list") == expected_ids
    assert "**8 to contact" in page.text

    (tmp_path / "suppress.csv").write_bytes(encode_csv(client_id=expected_ids[:1])[1])
    options = ["--out", tmp_path / "own.csv", "--suppress", tmp_path / "suppress.csv"]
    output = workspace.invoke_command("campaign", "export", "own", *options)
    assert read_csv(tmp_path / "own.csv")["client_id"].tolist() == expected_ids[1:]
    assert (
        "7 to contact (left out, do not contact: 6; in a live hold-out: 6; in a live campaign: 6; "
        "on the suppression list: 1)"
    ) in output


LIST_DOWNLOADS = {
    "clients-at-risk": ("segments", {}, "risk >= 0"),
    "hubs": ("segments", {"segments_tab": "Communities"}, "segment == 'hub'"),
    "community": ("segments", {"segments_tab": "Communities"}, "community == {community}"),
    "sensitive": ("policy_shocks", {"shock_tab": "Who is sensitive"}, "policy_impact > 0"),
}


@pytest.mark.parametrize("stem", LIST_DOWNLOADS)
def test_a_list_download_has_the_stated_contactable_clients(workspace, stem):
    page_name, state, condition = LIST_DOWNLOADS[stem]
    number = query_community_numbers(workspace.run)[workspace.community]
    query = {"community": str(number)} if stem == "community" else {}
    page = render_page(workspace.run, page_name, state, **query)
    candidate_ids = workspace.scores.query(condition.format(**vars(workspace)))["client_id"]
    workspace.assert_covers_every_reason(candidate_ids)
    expected_ids = workspace.filter_contactable(candidate_ids)
    assert sorted(page.download_ids(stem)) == sorted(expected_ids)
    assert f"**{len(expected_ids):,} clients.**" in page.text


@pytest.mark.parametrize(
    ("page_name", "stem", "state"),
    [("simulator", "plan", {}), ("live", "live-risks", {"live:download": True})],
)
def test_plan_and_live_downloads_have_the_stated_contactable_clients(
    workspace, page_name, stem, state
):
    page = render_page(workspace.run, page_name, state)
    client_ids = page.download_ids(stem)
    assert client_ids and client_ids == workspace.filter_contactable(client_ids)
    assert f"**{len(client_ids):,} clients.**" in page.text
    assert "in a live hold-out: 8; in a live campaign: 14; cooling down: 6" in page.text


def test_the_live_download_keeps_clients_who_joined_after_the_run(workspace):
    page = render_page(workspace.run, "live", {"live:download": True})
    known_ids = workspace.run.sql("SELECT id FROM nodes")["id"]
    assert set(page.download_ids("live-risks")) - set(known_ids)


def test_network_downloads_mark_every_reason(workspace):
    page = render_page(workspace.run, "client", client=workspace.hub_id)
    graph = nx.read_graphml(io.BytesIO(page.download_file(".*graphml")))
    nodes = pd.DataFrame(dict(graph.nodes(data=True)).values())
    workspace.assert_marked(nodes["label"], nodes["suppression_reason"])
    html = page.download_file(".*html")
    assert all(f"Today: {label.lower()}" in html for label in LABELS.values())


@pytest.mark.parametrize(
    ("page_name", "key", "state"),
    [
        ("overview", "movers", {}),
        ("segments", "ranked", {}),
        ("segments", "hubs", {"segments_tab": "Communities"}),
        ("policy_shocks", "shock%5Fclients", {"shock_tab": "Who is sensitive"}),
        ("client", "contacts", {}),
        ("client", "matches", {"recalled:client": "C0"}),
        ("client", "similar", {"client_tab": "Similar clients"}),
        ("live", "risers", {}),
        ("live", "alerts", {}),
    ],
)
def test_a_client_table_shows_each_status(workspace, page_name, key, state):
    page = render_page(workspace.run, page_name, {"recalled:client": workspace.hub_id} | state)
    statuses = page.get_statuses(key)
    expected = {key: LABELS.get(workspace.reasons.get(key)) for key in statuses}
    assert statuses == expected
    assert any(expected.values())


def test_the_ranked_list_can_hide_suppressed_clients(workspace):
    page = render_page(workspace.run, "segments", contactable="true", first="100")
    expected_ids = workspace.filter_contactable(workspace.scores["client_id"])[:100]
    assert list(page.get_statuses("ranked")) == page.download_ids("clients-at-risk") == expected_ids


@pytest.mark.parametrize("reason", [*LABELS, None])
def test_the_client_page_shows_the_status(workspace, reason):
    client_ids = workspace.scores["client_id"]
    client_id = next(key for key in client_ids if workspace.reasons.get(key) == reason)
    page = render_page(workspace.run, "client", {"client_tab": "Details"}, client=client_id)
    expected = (LABELS | {"gone": "Probably gone", None: "May be contacted"})[reason]
    assert expected in page.text


def test_downloads_evaluate_the_policy_at_click_time(workspace_copy):
    run, hub_id = workspace_copy.run, workspace_copy.hub_id
    pages = {
        "clients-at-risk": render_page(run, "segments", first="100"),
        "plan": render_page(run, "simulator"),
        "sensitive": render_page(run, "policy_shocks", {"shock_tab": "Who is sensitive"}),
        "live-risks": render_page(run, "live", {"live:download": True}),
        "own-list": render_page(run, "campaigns", {"campaign:download": True}, campaign="own"),
    }
    client_page = render_page(run, "client", client=hub_id)
    first_ids = {stem: page.download_ids(stem)[0] for stem, page in pages.items()}
    opt_outs = encode_csv(client_id=[*first_ids.values(), hub_id], do_not_contact=1)
    import_outcomes_file(run.workspace, records.find_campaign(run.workspace, "past"), opt_outs)

    for stem, page in pages.items():
        assert not set(first_ids.values()) & set(page.download_ids(stem)), stem
    assert len(pages["clients-at-risk"].download_ids("clients-at-risk")) == 100
    planned_count = len(pages["plan"].download_ids("plan"))
    workbook = io.BytesIO(pages["plan"].download_file("plan-workbook.*"))
    summary = pd.read_excel(workbook, engine="calamine").to_csv()
    for text in (pages["plan"].download_file("report.*"), summary):
        assert f"on {planned_count:,} clients should keep" in text
    graph = nx.read_graphml(io.BytesIO(client_page.download_file(".*graphml")))
    assert graph.nodes[f"c:{hub_id}"]["suppression_reason"] == "opted_out"


def test_a_feed_changes_consent_for_the_workspace_and_marks_its_alerts(workspace_copy, tmp_path):
    workspace = workspace_copy
    dated, undated, lifted, scheduled = workspace.filter_contactable(workspace.scores["client_id"])[
        :4
    ]
    holdout_id = next(key for key, value in workspace.reasons.items() if value == "live_holdout")
    statements = [
        (dated, "2026-01-01T09:00", True),
        (undated, "2020-01-01", True),
        (undated, "2021-01-01", False),
        (lifted, "2026-01-01T09:00", True),
        (lifted, "2026-01-01T10:00", False),
        (scheduled, "2026-01-01T09:00", True),
        (scheduled, "2026-09-01", False),
    ]
    events = [
        {"type": "client", "client_id": client_id, "time": time, "do_not_contact": flag}
        for client_id, time, flag in statements
    ]
    events += [
        {"type": "transaction", "client_id": client_id, "time": "2026-01-01T11:00", "amount": 9e5}
        for client_id in (dated, holdout_id)
    ]
    (tmp_path / "inbox").mkdir()
    (tmp_path / "inbox" / "a.jsonl").write_text("".join(f"{json.dumps(e)}\n" for e in events))

    def stream_once(*arguments, **options):
        """The command's own --once would print no alerts."""
        return run_stream(*arguments, **options | {"once": True})

    with patch("signal.signal"), patch.object(service, "run_stream", stream_once):
        output = workspace.invoke_command("stream", "--folder", tmp_path / "inbox")
    assert re.search(rf"{dated} .*\[Do not contact]", output)
    assert re.search(rf"{holdout_id} .*\[In a live hold-out]", output)
    workspace.reasons |= dict.fromkeys([dated, undated, scheduled], "opted_out")
    table = workspace.run.scores()
    workspace.assert_marked(table["client_id"], table["suppression_reason"])
