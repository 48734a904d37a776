"""The manual's nginx configuration on loopback, with a mock sign-in service."""

import re
import shutil
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from tests.browser.driver import ROOT, find_free_port, run_server

PUBLIC_HOST = "churn.localhost"
"""Chromium resolves it to loopback. Unlike `localhost`, it is not on Streamlit's allowlist."""
MAIN_CONFIGURATION = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
    uwsgi_temp_path tmp; scgi_temp_path tmp;
    include server.conf;
}"""


def find_nginx():
    return shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")


def read_documented_block(language, text):
    """Return the only code block of docs/deployment.md in `language` that contains `text`."""
    manual = (ROOT / "docs" / "deployment.md").read_text()
    blocks = re.findall(rf"```{language}\n(.*?)```", manual, re.DOTALL)
    [block] = [block for block in blocks if text in block]
    return block


class SignInRequestHandler(BaseHTTPRequestHandler):
    """Answers like oauth2-proxy. The cookie `user` is its session."""

    def do_GET(self):
        match = re.search(r"\buser=([^;]+)", self.headers.get("Cookie", ""))
        if self.path == "/oauth2/auth":
            self.send_response(202 if match else 401)
            self.send_header("X-Auth-Request-Email", match[1] if match else "")
        else:
            self.send_response(302)
            self.send_header("Location", "/oauth2/login")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def serve_nginx(dashboard_url, server_block, port=None):
    """Run `server_block` with only its addresses and certificate replaced, and yield its port."""
    port = port or find_free_port()
    with (
        tempfile.TemporaryDirectory() as directory,
        ThreadingHTTPServer(("127.0.0.1", 0), SignInRequestHandler) as service,
    ):
        for documented, actual in {
            "listen 443": f"listen 127.0.0.1:{port}",
            "churn.bank.example;": f"{PUBLIC_HOST};",
            "/etc/nginx/": f"{directory}/",
            "127.0.0.1:4180;": f"127.0.0.1:{service.server_port};",
            "127.0.0.1:8501;": f"{urlsplit(dashboard_url).netloc};",
        }.items():
            assert documented in server_block
            server_block = server_block.replace(documented, actual)
        Path(directory, "server.conf").write_text(server_block)
        Path(directory, "nginx.conf").write_text(MAIN_CONFIGURATION)
        command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj"
        subprocess.run(
            [*command.split(), f"/CN={PUBLIC_HOST}"], cwd=directory, check=True, capture_output=True
        )
        threading.Thread(target=service.serve_forever, args=(0.05,), daemon=True).start()
        try:
            options = ["-p", directory, "-c", "nginx.conf", "-e", "stderr"]
            with run_server([find_nginx(), *options], port):
                yield port
        finally:
            service.shutdown()
