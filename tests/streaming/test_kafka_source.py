"""Whole streams from librdkafka's mock cluster. `test_kafka_failures.py` tests the source alone."""

import json
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
from streamlit.testing.v1 import AppTest

from churnviz.errors import InputError
from churnviz.streaming.kafka_source import KafkaSource, read_properties
from churnviz.streaming.service import run_stream
from churnviz.workspace.live_scores import LiveScores, StreamStatus


def wait_until(predicate):
    deadline = time.monotonic() + 240
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.slow
def test_a_killed_stream_resumes_without_loss_or_duplicates(
    scenario, run, messages, kafka, tmp_path
):
    command = [sys.executable, "-m", "churnviz", "stream", f"--workspace={run.workspace}"]
    command += [f"--kafka={kafka.address}", "--topic=events"]
    live, half = LiveScores(run, "feed"), len(messages) // 2
    kafka.send_messages([*messages[:half], b"garbage"])
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(
                lambda: (
                    process.poll() is not None or (live.read_status() and live.read_status().events)
                )
            )
            assert process.poll() is None
            kafka.send_messages(messages[half:-100])
        finally:
            process.kill()
    kafka.send_messages([*messages[-100:], messages[0]])
    out = tmp_path / "risks.csv"
    subprocess.run([*command, "--once", f"--until={scenario.until}", f"--out={out}"], check=True)

    status = live.read_status()
    # An offset that was read twice would count as repeated.
    assert (status.events, status.repeated, status.malformed) == (len(messages), 1, 1)
    scenario.assert_matches(live)
    written = pd.read_csv(out, dtype={"client_id": str}).set_index("client_id")["risk_tgn"]
    assert written.to_dict() == pytest.approx(scenario.expected.to_dict(), abs=1e-4)


@pytest.mark.slow
def test_an_outage_is_printed_and_stored_and_does_not_delay_ctrl_c(run, messages, kafka):
    command = [sys.executable, "-m", "churnviz", "stream", f"--workspace={run.workspace}"]
    command += [f"--kafka={kafka.address}", "--topic=events", "--json"]
    live = LiveScores(run, "feed")
    kafka.send_messages(messages[:30])
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            wait_until(lambda: (status := live.read_status()) and status.events == 30)
            kafka.set_broker_state(-1, is_up=False)
            wait_until(lambda: live.read_status().problem)
            process.send_signal(signal.SIGINT)
            stdout, stderr = process.communicate(timeout=15)
        finally:
            process.kill()
    assert process.returncode == 0
    assert "Waiting for" in stderr and "Waiting for" in json.loads(stdout)["problem"]


@pytest.mark.slow
@pytest.mark.usefixtures("short_kafka_timeouts")
def test_lost_messages_stop_a_stream_until_the_loss_is_accepted(run, messages, kafka):
    def stream_topic(accept_data_loss=False):
        source = KafkaSource(kafka.address, ["events"], {}, accept_data_loss)
        return run_stream(run, source, once=True).read_status()

    kafka.send_messages([*messages[:10], None], partition=0)
    assert (stream_topic().tombstones, stream_topic().malformed) == (1, 0)
    kafka.send_messages(messages[10:15], partition=0)
    kafka.send_messages(messages[15:20], partition=0)
    kafka.delete_messages(0, before_offset=16)
    with pytest.raises(InputError, match="deleted 5 unread messages"):
        stream_topic()
    status = LiveScores(run, "feed").read_status()
    assert "deleted 5 unread" in status.error and (status.events, status.finished) == (10, False)
    status = stream_topic(accept_data_loss=True)
    assert (status.events, status.lost, status.error) == (15, 5, None)
    assert len(stream_topic().data_losses) == 1


@pytest.mark.parametrize(
    ("fields", "is_running", "expected_badge", "expected_notices"),
    [
        ({}, True, "Running", []),
        ({"backlog": 5}, True, "Catching up", []),
        ({"problem": "No leader"}, True, "Not caught up", ["No leader"]),
        ({"problem": "No leader"}, False, "Stopped", ["No leader"]),
        ({"error": "Recreated"}, False, "Failed", ["Recreated"]),
        ({"data_losses": ["5 deleted"]}, True, "Running", ["5 deleted"]),
    ],
)
def test_the_live_page_shows_failures(fields, is_running, expected_badge, expected_notices):
    def render_page(status, is_running):
        import streamlit as st

        from churnviz.ui.live.health import format_state_badge, render_health_notices

        st.markdown(format_state_badge(status, is_running))
        render_health_notices(status, is_running)

    status = StreamStatus(clock=0, newest=0, refreshed=0, checkpoint="", **fields)
    app = AppTest.from_function(render_page, args=(status, is_running), default_timeout=60).run()
    assert expected_badge in app.markdown[0].value
    for notice, expected_text in zip([*app.error, *app.warning], expected_notices, strict=True):
        assert expected_text in notice.value


def test_client_properties_are_passed_to_the_consumer(kafka, tmp_path):
    file = tmp_path / "client.properties"
    file.write_text(f"# TLS\nsecurity.protocol = ssl\nssl.ca.location={tmp_path / 'absent.pem'}\n")
    with pytest.raises(InputError, match=r"ssl\.ca\.location"):
        KafkaSource(kafka.address, ["events"], read_properties(file))
    file.write_text("a secret on a line of its own\n")
    with pytest.raises(InputError, match="line 1") as error:
        read_properties(file)
    assert "a secret" not in str(error.value)
