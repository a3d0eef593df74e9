"""Runs the chat page and a host for it, on this machine only.

    python examples/chat/local.py [FILE]

The page's server stands in for your application and its identity provider. It signs anyone in under any
name, with a key that lasts until it stops, so never deploy it.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

AUDIENCE = "agenthost"
TOKEN_SECONDS = 300


class Site(ThreadingHTTPServer):
    """Serves the page, tokens for it, and the public key with which the host checks them."""

    def __init__(self, port, host_url):
        super().__init__(("127.0.0.1", port), Handler)
        self.url, self.host_url = f"http://127.0.0.1:{self.server_port}", host_url
        self.key, self.key_id = ec.generate_private_key(ec.SECP256R1()), os.urandom(8).hex()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def host_settings(self):
        return {
            "AGENTHOST_IDENTITY": "jwt",
            "AGENTHOST_JWT_ISSUER": self.url,
            "AGENTHOST_JWT_AUDIENCE": AUDIENCE,
            "AGENTHOST_JWT_JWKS_URL": f"{self.url}/jwks.json",
            "AGENTHOST_CORS_ORIGINS": f"{self.url},http://localhost:{self.server_port}",
        }

    def token(self, user, seconds=TOKEN_SECONDS):
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": user, "exp": int(time.time()) + seconds}
        return jwt.encode(claims, self.key, "ES256", {"kid": self.key_id})


class Handler(SimpleHTTPRequestHandler):
    def __init__(self, *arguments):
        super().__init__(*arguments, directory=Path(__file__).parent)

    def do_GET(self):
        if self.path != "/jwks.json":
            return super().do_GET()
        key = jwt.algorithms.ECAlgorithm.to_jwk(self.server.key.public_key(), as_dict=True)
        return self.send_json({"keys": [{**key, "kid": self.server.key_id}]})

    def do_POST(self):
        user = json.loads(self.rfile.read(int(self.headers["content-length"])))["user"]
        self.send_json({"host": self.server.host_url, "token": self.server.token(user)})

    def send_json(self, value):
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    def log_message(self, *_):
        pass


def main():
    parser = argparse.ArgumentParser(description="Run the chat page and a host for it.")
    parser.add_argument("agents", nargs="?", help="The file that registers agents. Default: the demo agents.")
    parser.add_argument("--port", type=int, default=8000, help="The page's port.")
    parser.add_argument("--host-port", type=int, default=8088, help="The host's port.")
    options = parser.parse_args()
    try:
        site = Site(options.port, f"http://127.0.0.1:{options.host_port}")
    except OSError as error:
        sys.exit(f"The page cannot use port {options.port}: {error.strerror}. Choose another with --port.")
    print(f"Open {site.url} once the host is up. Ctrl-C stops both.\n", flush=True)
    serve = [sys.executable, "-m", "agenthost", "serve", "--port", str(options.host_port)]
    host = subprocess.Popen([*serve, *filter(None, [options.agents])], env=os.environ | site.host_settings())
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The terminal sends it to the host as well.
    signal.signal(signal.SIGTERM, lambda *_: host.terminate())
    sys.exit(host.wait())


if __name__ == "__main__":
    main()
