"""A mock OpenID Connect provider on loopback, which authenticates any e-mail address."""

import json
import secrets
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import RSAKey

CLIENT_ID = "churnviz"
FORM = (
    '<form method="post"><input name="email" aria-label="E-mail"><button>Continue</button></form>'
)


class OidcRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server.issuer
        if self.path.startswith("/authorize"):
            self.send_body(FORM, "text/html")
        elif self.path == "/keys":
            self.send_body(json.dumps({"keys": [self.server.key.as_dict(private=False)]}))
        else:
            metadata = {
                "issuer": issuer,
                "authorization_endpoint": f"{issuer}/authorize",
                "token_endpoint": f"{issuer}/token",
                "jwks_uri": f"{issuer}/keys",
                "id_token_signing_alg_values_supported": ["RS256"],
            }
            self.send_body(json.dumps(metadata))

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        if self.path == "/token":
            claims = self.server.codes.pop(form["code"])
            token = jwt.encode({"alg": "RS256", "kid": "only"}, claims, self.server.key)
            self.send_body(
                json.dumps({"id_token": token, "access_token": "a", "token_type": "Bearer"})
            )
            return
        query = dict(parse_qsl(urlsplit(self.path).query))
        code, now = secrets.token_hex(8), int(time.time())
        self.server.codes[code] = {
            "iss": self.server.issuer,
            "aud": CLIENT_ID,
            "sub": form["email"],
            "email": form["email"],
            "email_verified": True,
            "nonce": query["nonce"],
            "iat": now,
            "exp": now + 600,
        }
        self.send_response(303)
        callback_query = urlencode({"code": code, "state": query["state"]})
        self.send_header("Location", f"{query['redirect_uri']}?{callback_query}")
        self.end_headers()

    def send_body(self, body, content_type="application/json"):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@contextmanager
def serve_oidc_provider():
    """Run the provider, and yield its metadata URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), OidcRequestHandler) as server:
        server.issuer = f"http://127.0.0.1:{server.server_port}"
        server.key = RSAKey.generate_key(2048, {"kid": "only"})
        server.codes = {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"{server.issuer}/.well-known/openid-configuration"
        server.shutdown()
