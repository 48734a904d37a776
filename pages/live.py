"""Live page: risk scores from an event stream."""

import streamlit as st

from churnviz.errors import InputError
from churnviz.ui.auth.fragments import authorized_fragment
from churnviz.ui.live import sections
from churnviz.ui.shell.page import start_page
from churnviz.ui.shell.url_state import bind_to_url
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace.live_scores import require_streamable
from churnviz.workspace.scopes.live import open_live_scores

run = start_page("Live")
try:
    require_streamable(run)
except InputError as error:
    st.info(escape_markdown(error))
    st.stop()
st.caption(
    "The risks on this page are the TGN's, the one model that can follow a stream. "
    "The other pages show the run, which a stream never changes."
)
streams = {"Feed": open_live_scores(run, "feed"), "Replay": open_live_scores(run, "replay")}


def read_stream_states() -> dict[str, bool]:
    """Map the name of each started stream to whether it is running."""
    return {name: stream.is_running() for name, stream in streams.items() if stream.read_status()}


stream_states = read_stream_states()
if run.manifest.about.simulated and not run.is_scoped:
    sections.render_replay_controls(run)
stream_name = max(stream_states, key=stream_states.__getitem__, default=None)
if len(stream_states) > 1:
    stream_name = st.segmented_control(
        "Stream", list(stream_states), default=stream_name, required=True, **bind_to_url("stream")
    )


@authorized_fragment(run_every=2)
def render_running_stream() -> None:
    if (status := stream_name and streams[stream_name].read_status()) and stream_name:
        sections.render_stream(streams[stream_name], status, stream_states[stream_name])


@authorized_fragment(run_every=2)
def poll_stream_states() -> None:
    if read_stream_states() != stream_states:
        st.rerun()


poll_stream_states()
if stream_name is None:
    sections.render_start_instructions(run)
    st.stop()
if stream_states[stream_name]:
    render_running_stream()
elif status := streams[stream_name].read_status():
    sections.render_stream(streams[stream_name], status, is_running=False)
sections.render_live_download(streams[stream_name])
