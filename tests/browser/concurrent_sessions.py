"""Concurrent user sessions on one server, each over Streamlit's WebSocket.

Ten browsers would put the load on rendering instead of on the server.
"""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.sync.client import connect

from churnviz.ui.shell.dashboard import SECTIONS
from tests.browser.driver import TIMEOUT_MS

PAGES = [name for pages in SECTIONS.values() for name, _, _ in pages]


def run_concurrent_sessions(url, run, session_count):
    """Set a different list and client in each session, open every page, and return the errors."""
    top = run.sql("SELECT client_id FROM scores ORDER BY risk DESC, node LIMIT 9999")

    def run_session(index):
        client, limit = top["client_id"][index + 1], 100 + index
        expected = {"segments": f"{limit} clients**", "client": f"Client {client}:"}
        problems = []
        socket_url = url.replace("http", "ws", 1) + "/_stcore/stream"
        with connect(
            socket_url, max_size=None, open_timeout=None, ping_interval=None, proxy=None
        ) as socket:
            _request_page(socket, "segments", first=limit, probably_gone="true")
            _request_page(socket, "client", client=client)
            start = index % len(PAGES)
            for page in PAGES[start:] + PAGES[:start]:
                elements = _request_page(socket, page)
                problems += [
                    f"{page}: {e.exception.message}" for e in elements if e.HasField("exception")
                ]
                text = " ".join(e.markdown.body + e.heading.body for e in elements).replace(
                    "\\", ""
                )
                if "risk is the chance" not in text or expected.get(page, "") not in text:
                    problems.append(f"Session {index} shows the wrong state on the {page} page.")
        return problems

    with ThreadPoolExecutor(session_count) as executor:
        return [
            problem
            for errors in executor.map(run_session, range(session_count))
            for problem in errors
        ]


def _request_page(socket, page, **query):
    request = BackMsg()
    request.rerun_script.page_name = "" if page == "overview" else page
    request.rerun_script.query_string = urlencode(query)
    socket.send(request.SerializeToString())
    elements = []
    while True:
        message = ForwardMsg.FromString(socket.recv(TIMEOUT_MS / 1000))
        elements.append(message.delta.new_element)
        if (
            message.HasField("script_finished")
            and message.script_finished == message.FINISHED_SUCCESSFULLY
        ):
            return elements
