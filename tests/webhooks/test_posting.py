"""One request, against receivers of the test's own on loopback."""

import socket
import ssl
import subprocess
import threading

import pytest

from agenthost.webhooks import posting, targets
from tests.support.servers import need
from tests.support.webhooks import Receiver

pytestmark = pytest.mark.sqlite_only


def post(url):
    try:
        return posting.post(targets.parse(url), {}, b"{}")
    except posting.NoAnswer as failure:
        return str(failure)


@pytest.fixture
def lookups(monkeypatch):
    """Every name is at 127.0.0.1."""
    asked, real = [], socket.getaddrinfo

    def look_up(host, port, **options):
        asked.append(host)
        return real("127.0.0.1", port, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return asked


def test_loopback_is_refused_however_it_is_written(receiver, settings):
    settings.AGENTHOST_WEBHOOK_PRIVATE_HOSTS = ()
    hosts = ["127.0.0.1", "127.1", "2130706433", "0x7f000001", "0177.0.0.1", "[::ffff:127.0.0.1]"]

    assert {post(f"http://{host}:{receiver.port}/") for host in hosts} == {"private_address"}
    assert receiver.connections == 0


def test_a_name_is_looked_up_once_and_judged_by_its_address(receiver, settings, lookups):
    settings.AGENTHOST_WEBHOOK_PRIVATE_HOSTS = ("ours.test",)

    assert post(f"http://theirs.test:{receiver.port}/") == "private_address"
    assert post(f"http://ours.test:{receiver.port}/") == 200
    assert (lookups, receiver.connections) == (["theirs.test", "ours.test"], 1)


def test_neither_a_redirect_nor_a_proxy_is_followed(receiver, monkeypatch):
    with Receiver() as other:
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, other.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        receiver.status = lambda out: out.write(f"HTTP/1.1 307 Go\r\nlocation: {other.url}\r\n\r\n".encode())

        assert post(receiver.url) == 307
        assert other.connections == 0


def test_credentials_become_basic_authentication(receiver):
    post(f"http://me:p%40ss@127.0.0.1:{receiver.port}/a%20b?token=1")

    [request] = receiver.requests
    assert (request.path, request.headers["authorization"]) == ("/a%20b?token=1", "Basic bWU6cEBzcw==")
    assert request.headers["host"] == f"127.0.0.1:{receiver.port}"


@pytest.mark.parametrize(
    ("start", "for_ever", "pause", "result"),
    [
        (b"HTTP/1.1 200 OK\r\nx: ", b"a", 0.02, "timeout"),
        (b"HTTP/1.1 200 OK\r\nx: ", b"a" * 4096, 0, "bad_reply"),
        (b"", b"HTTP/1.1 100 Continue\r\n\r\n" * 100, 0, "bad_reply"),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 201 OK\r\n\r\n", b"a" * 4096, 0, 201),
        (b"HTTP/1.1 200 OK\r\n\r\n", b"a", 0.02, 200),
        (b"220 mail\r\n", b"a", 0.02, "bad_reply"),
    ],
    ids=["dripping head", "endless head", "endless interim", "endless body", "dripping body", "not HTTP"],
)
def test_a_reply_without_end_is_cut_off(receiver, settings, start, for_ever, pause, result):
    def answer(out):
        out.write(start)
        while not receiver.closed.wait(pause):
            out.write(for_ever)

    receiver.status, settings.AGENTHOST_WEBHOOK_SECONDS = answer, 0.3 if result == "timeout" else 60

    assert post(receiver.url) == result


def test_a_resolver_that_hangs_is_not_waited_for(settings, monkeypatch):
    over, settings.AGENTHOST_WEBHOOK_SECONDS = threading.Event(), 0.05
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: over.wait(60) and [])

    assert post("http://ours.test/") == "timeout"
    over.set()


def test_a_closed_port_is_a_failed_connection(receiver):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))

        assert post(f"http://127.0.0.1:{closed.getsockname()[1]}/") == "connection_failed"


def test_a_certificate_must_be_trusted_and_name_the_host(receiver, lookups, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    options = "req -x509 -nodes -newkey ed25519 -subj /CN=ours.test -addext subjectAltName=DNS:ours.test"
    command = [need("openssl"), *options.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    monkeypatch.setattr(posting, "_tls", posting._tls.__wrapped__)

    with Receiver(tls=tls) as secure:
        assert post(f"https://ours.test:{secure.port}/") == "tls_failed"
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert post(f"https://theirs.test:{secure.port}/") == "tls_failed"
        assert post(f"https://ours.test:{secure.port}/") == 200
        assert len(secure.requests) == 1
