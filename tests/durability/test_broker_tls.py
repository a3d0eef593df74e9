"""A broker behind TLS must prove who it is."""

import socket
import ssl
import threading
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from kombu.exceptions import OperationalError

from agenthost.broker_tls import cause_of
from agenthost.celery import app
from checkpoints_app.models import PruneRun
from tests.support.servers import Redis, wait_until

pytestmark = pytest.mark.sqlite_only
REFUSED = "its certificate was refused"


def make_certificate(folder, host):
    """A file with a key and its certificate, which is signed by itself and so is its own CA."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, host)])
    hours = (now - timedelta(hours=1), now + timedelta(hours=1))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *hours)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, file = serialization.Encoding.PEM, folder / f"{host}.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(private + certificate.public_bytes(pem))
    return file


@contextmanager
def amqps_listener(certificate):
    """Gives its port and the greetings that it got. It speaks TLS, and hangs up where AMQP would begin."""
    context, greetings = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    context.load_cert_chain(certificate)

    def serve():
        with suppress(OSError):
            while True:
                plain, _ = listener.accept()
                plain.settimeout(5)  # Or a client that fails before its handshake would hang the test.
                with plain, suppress(OSError), context.wrap_socket(plain, server_side=True) as client:
                    greetings.append(client.recv(4))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        yield listener.getsockname()[1], greetings
        listener.shutdown(socket.SHUT_RDWR)
        thread.join()


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"), "localhost")


@pytest.fixture(scope="module")
def tls_redis(certificate):
    with Redis(certificate) as server:
        yield server


@pytest.fixture(params=[pytest.param("rediss", marks=pytest.mark.e2e), "amqps"])
def outcome(request, certificate):
    """Connects as the host does, to a broker whose certificate is for `localhost`."""

    def attempt(broker):
        greetings.clear()
        try:
            broker.ensure_connection(max_retries=0)
        except OperationalError as error:
            return "accepted" if b"AMQP" in greetings else cause_of(error).partition(":")[0]
        return "accepted"

    def connect(template):
        url = template.format(scheme=request.param, port=port, ca=certificate)
        with app.connection_for_write(url) as broker:
            first = attempt(broker)
            # A worker makes its further connections as copies.
            with broker.clone() as copy:
                assert attempt(copy) == first
        return first

    with ExitStack() as stack:
        if request.param == "rediss":
            port, greetings = request.getfixturevalue("tls_redis").port, []
        else:
            port, greetings = stack.enter_context(amqps_listener(certificate))
        yield connect


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("{scheme}://localhost:{port}", REFUSED),
        ("{scheme}://localhost:{port}?ssl=true", REFUSED),
        ("{scheme}://localhost:{port}?ssl_ciphers=HIGH", REFUSED),
        ("{scheme}://127.0.0.1:{port}?ssl_ca_certs={ca}", REFUSED),
        ("{scheme}://127.0.0.1:{port}?ssl_ca_certs={ca}&ssl_cert_reqs=required", REFUSED),
        ("{scheme}://localhost:{port}?ssl_ca_certs={ca}", "accepted"),
        ("{scheme}://localhost:{port}?ssl_ca_certs={ca}&ssl_certfile={ca}&ssl_keyfile={ca}", "accepted"),
        ("{scheme}://127.0.0.1:{port}?ssl_cert_reqs=none", "accepted"),
    ],
)
def test_a_broker_needs_a_trusted_certificate_for_its_name(outcome, url, expected):
    assert outcome(url) == expected


def test_a_private_ca_can_be_named_in_the_environment(outcome, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert outcome("{scheme}://localhost:{port}") == "accepted"
    assert outcome("{scheme}://127.0.0.1:{port}") == REFUSED


@pytest.mark.parametrize(
    ("scheme", "check"), [("rediss", "ssl_check_hostname"), ("amqps", "server_hostname")]
)
def test_a_fallback_broker_is_checked_under_its_own_name(scheme, check):
    broker = app.connection_for_write(f"{scheme}://first.invalid;{scheme}://second.invalid").clone()
    broker.maybe_switch_next()
    assert broker.ssl[check] in (True, "second.invalid")
    assert ssl.CERT_REQUIRED in broker.ssl.values()


@pytest.mark.e2e
def test_web_worker_and_beat_refuse_a_wrong_certificate_and_say_so(deployment, tls_redis, certificate):
    wrong = {"CELERY_BROKER_URL": tls_redis.url}
    worker, beat, web = (
        deployment.worker(**wrong),
        deployment.start("beat", **wrong),
        deployment.serve(**wrong),
    )
    alice = web.user("alice")
    assert alice.wait(alice.say(background=True))["status"] == "completed"
    wait_until(lambda: REFUSED in web.log and REFUSED in beat.log, what="web and beat to give the cause")
    wait_until(lambda: "certificate verify failed" in worker.log, what="the worker to give the cause")
    assert not PruneRun.objects.exists()

    right = f"rediss://localhost:{tls_redis.port}/0?ssl_ca_certs={certificate}"
    deployment.worker("--beat", CELERY_BROKER_URL=right)
    wait_until(PruneRun.objects.exists, what="pruning")
