"""WebSocket mode in real processes."""

import signal
import sys

import pytest

from tests.e2e.test_nginx import start_nginx
from tests.support.client import Caller, text
from tests.support.database import new_key
from tests.support.processes import Process
from tests.support.servers import free_port, wait_until
from tests.support.sockets import connected, refused_handshake

pytestmark = [pytest.mark.e2e, pytest.mark.sqlite_only]
ASERVE = """
import asyncio, agenthost

async def parrot(turn):
    yield turn.text

asyncio.run(agenthost.aserve("parrot", parrot))
"""


def start(site, *arguments, port, **env):
    log = site.folder / "server.log"
    site.processes.append(Process([sys.executable, *arguments], site.env | env, log, port=port))
    return site.processes[-1].wait_until_live()


def test_behind_nginx_a_turn_drains_and_then_the_client_is_told_to_reconnect(site, steps, settings):
    site.env |= {"AGENTHOST_MODE": "hosted", "AGENTHOST_SECRET_KEY": settings.SECRET_KEY}
    server = site.serve(AGENTHOST_SHUTDOWN_DELAY_SECONDS="0")
    url = start_nginx(site, server, server)
    assert refused_handshake(Caller(url, "alice")) == (401, "invalid_api_key")
    alice = Caller(url, "alice", key=new_key(), headers={"origin": url})
    with connected(alice) as busy, connected(alice) as idle:
        busy.send(str(steps))
        steps.wait_for("01")
        server.send(signal.SIGTERM)
        wait_until(lambda: alice.http.get(f"{url}/readiness").status_code == 503)
        steps.go()

        assert text(busy.response()) == "step 0. step 1. step 2. "
        assert (busy.close_code(), idle.close_code()) == (1012, 1012)
    server.popen.wait(15)
    assert "Traceback" not in server.log


def test_a_stock_uvicorn_serves_it_within_the_size_limit(site):
    port = free_port()
    arguments = ("-m", "uvicorn", "agenthost.asgi:application", "--port", str(port))
    server = start(site, *arguments, port=port, AGENTHOST_MAX_BODY_BYTES="1000")
    assert refused_handshake(server.user("a/b")) == (400, "invalid_user_id")
    with connected(server.user("alice")) as socket:
        assert socket.refusal("x" * 1000) == (413, "request_too_large")
        assert text(socket.say("0", model="silent")) == "before after"
    assert "ERROR" not in server.log


def test_a_script_serves_it_on_its_own_loop(deployment):
    port = free_port()
    (script := deployment.folder / "main.py").write_text(ASERVE)
    server = start(deployment, script, port=port, PORT=str(port))
    with connected(server.user("alice")) as socket:
        assert text(socket.say("hello")) == "hello"
