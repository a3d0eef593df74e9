"""An identity provider on loopback: it publishes its keys, and mints tokens.

with Issuer() as issuer:
    server = deployment.serve(**issuer.env)       # or, in this process: issuer.configure(settings)
    alice = server.user(key=issuer.token("alice"))
"""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

AUDIENCE = "agenthost-tests"


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


class Issuer:
    def __init__(self):
        self.keys, self.fetches = {}, 0
        # Whether its keys and tokens have a `kid`, and what replaces parts of its OpenID configuration.
        self.names_keys, self.configuration = True, {}
        # A function that answers in its place, given the request's handler.
        self.fault = None
        self.rotate()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.issuer = self
        # The host caches keys by URL, and a later issuer may be given the same port.
        self.url = f"http://127.0.0.1:{self._server.server_port}/{self.key_id}"
        self.env = {
            "AGENTHOST_IDENTITY": "jwt",
            "AGENTHOST_JWT_ISSUER": self.url,
            "AGENTHOST_JWT_AUDIENCE": AUDIENCE,
            "AGENTHOST_JWT_JWKS_URL": f"{self.url}/jwks.json",
        }
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def configure(self, settings):
        """Make the host in this process trust this issuer. `settings` is pytest-django's fixture."""
        for name, value in self.env.items():
            setattr(settings, name, value)

    def rotate(self):
        """Publish one more key, and sign with it from now on."""
        self.key_id = f"key-{time.monotonic_ns()}"
        self.keys[self.key_id] = new_key()

    def token(self, user="alice", *, key=None, key_id=None, **claims):
        """A token that is valid for ten minutes. `claims` replace the usual ones, and None drops one."""
        usual = {"iss": self.url, "aud": AUDIENCE, "sub": user, "exp": int(time.time()) + 600}
        payload = {name: value for name, value in (usual | claims).items() if value is not None}
        header = {"kid": key_id or self.key_id} if key_id or self.names_keys else {}
        return jwt.encode(payload, key or self.keys[self.key_id], "ES256", header)

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        issuer = self.server.issuer
        issuer.fetches += 1
        with suppress(ConnectionError):  # The host has given up on this answer.
            (issuer.fault or _Handler.publish)(self)

    def publish(self, padding=b""):
        issuer = self.server.issuer
        if self.path == f"{urlsplit(issuer.url).path}/.well-known/openid-configuration":
            usual = {"issuer": issuer.url, "jwks_uri": f"{issuer.url}/jwks.json"}
            return self.reply(json.dumps(usual | issuer.configuration).encode())
        keys = [
            jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True)
            | ({"kid": key_id, "use": "sig"} if issuer.names_keys else {})
            for key_id, key in issuer.keys.items()
        ]
        return self.reply(json.dumps({"keys": keys}).encode() + padding)

    def reply(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {"content-type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
