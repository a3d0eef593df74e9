"""Serves the chat page as a site with JWTs would, and runs a host for it, on this machine only.

    python examples/chat/local.py [FILE]

The page's server stands in for your application and its identity provider. It signs anyone in under any
name, with a key that lasts until it stops, so never deploy it.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import ProxyHandler, Request, build_opener

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

from agenthost.frontend.files import FOLDER, security_policy

AUDIENCE = "agenthost"
TOKEN_SECONDS = 300
CURL_SECONDS = 24 * 3600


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
        super().__init__(*arguments, directory=FOLDER)

    def end_headers(self):
        self.send_header("content-security-policy", security_policy(self.server.host_url))
        self.send_header("cache-control", "no-cache")
        super().end_headers()

    def do_GET(self):
        if self.path != "/jwks.json":
            return super().do_GET()
        key = jwt.algorithms.ECAlgorithm.to_jwk(self.server.key.public_key(), as_dict=True)
        return self.send_json({"keys": [{**key, "kid": self.server.key_id}]})

    def do_POST(self):
        """The page's `chat/session`. Yours takes the user from their login, and adds "user" to the answer."""
        user = json.loads(self.rfile.read(int(self.headers["content-length"])))["user"]
        self.send_json({"host": self.server.host_url, "token": self.server.token(user)})

    def send_json(self, value):
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    def log_message(self, *_):
        pass


def print_curl(site, host):
    """The host's own line has no token. This one waits for the host, to learn an agent's name."""
    authorization = f"Bearer {site.token('alice', CURL_SECONDS)}"
    listing = Request(f"{site.host_url}/v1/models", headers={"authorization": authorization})
    while host.poll() is None:
        with contextlib.suppress(OSError), build_opener(ProxyHandler({})).open(listing, timeout=10) as reply:
            for agent in json.load(reply)["data"][:1]:
                body = json.dumps({"model": agent["id"], "input": "Hello"})
                curl = f"curl {site.host_url}/v1/responses -H 'authorization: {authorization}' -d '{body}'"
                print(f"  Chat   {site.url}\nTry:\n  {curl}", flush=True)
            return
        time.sleep(0.5)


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
    print(f"Open {site.url}. Ctrl-C stops the page and the host.\n", flush=True)
    serve = [sys.executable, "-m", "agenthost", "serve", "--port", str(options.host_port)]
    host = subprocess.Popen([*serve, *filter(None, [options.agents])], env=os.environ | site.host_settings())
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The terminal sends it to the host as well.
    signal.signal(signal.SIGTERM, lambda *_: host.terminate())
    print_curl(site, host)
    sys.exit(host.wait())


if __name__ == "__main__":
    main()
