"""Processes that are killed, told to stop, or lose their metrics folder, and what the probes then show."""

import shutil
import signal
from datetime import timedelta
from types import SimpleNamespace

import httpx
import psutil
import pytest
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from agenthost.agents import registry
from agenthost.agents.adapter import Inspection
from agenthost.health import workers
from agenthost.runtime import spans
from sessions_app.models import Heartbeat
from tests.support import agents
from tests.support.admin import operator, path_of, words
from tests.support.client import text
from tests.support.servers import listening, wait_until

pytestmark = pytest.mark.sqlite_only
AGENTS = """
import asyncio, os, pathlib, time
import agenthost

agenthost.register("quick", lambda turn: "done", default=True)
agenthost.register("pid", lambda turn: str(os.getpid()))

@agenthost.agent("waits")
async def waits(turn):
    while not pathlib.Path(turn.text).exists():
        await asyncio.sleep(0.05)
    yield "done"

@agenthost.agent("sticks", time_limit=0.5)
def sticks(turn):
    time.sleep(600)
"""


@pytest.fixture
def agents_file(tmp_path):
    (file := tmp_path / "my_agents.py").write_text(AGENTS)
    return file


def probe(server, path):
    return httpx.get(f"{server.url}/{path}", trust_env=False, verify=False, timeout=60)


def metric(server, name):
    reply = probe(server, "metrics")
    assert reply.status_code == 200
    families = text_string_to_metric_families(reply.text)
    return sum(sample.value for family in families for sample in family.samples if sample.name == name)


def workers_of(server):
    children = psutil.Process(server.pid).children()
    return [child for child in children if "worker" in child.cmdline()]


@pytest.mark.e2e
def test_serve_restarts_a_killed_worker(deployment, agents_file):
    server = deployment.serve(agents_file, worker=True, AGENTHOST_SHUTDOWN_DELAY_SECONDS="0")
    alice = server.user("alice")
    alice.say(model="sticks", background=True)
    wait_until(lambda: metric(server, "agenthost_stuck_threads") == 1, what="a stuck thread")
    wait_until(lambda: metric(server, "agenthost_workers") == 1, what="a heartbeat")

    [killed] = workers_of(server)
    killed.kill()
    assert text(alice.wait(alice.say(background=True))) == "done"
    [second] = workers_of(server)
    assert second.pid != killed.pid
    assert "The worker ended with the code -9, and is restarted" in server.log
    wait_until(Heartbeat.objects.filter(name__contains=f"-{second.pid}@").exists, what="its heartbeat")
    # Its threads died with it, so an alert on them has to clear.
    assert metric(server, "agenthost_stuck_threads") == 0

    server.send(signal.SIGTERM)
    assert server.popen.wait(60) == 0
    assert not second.is_running()
    assert not Heartbeat.objects.filter(name__contains=f"-{second.pid}@").exists()
    assert server.log.count("is restarted") == 1


def test_a_silent_worker_shows_in_readiness_metrics_and_the_dashboard(api, monkeypatch):
    agents.recall()
    admin = operator("olga", "administrator")

    def shown():
        reply = probe(api, "readiness")
        # Foreground turns need no worker, so the instance has to stay in its load balancer.
        assert reply.status_code == 200
        [details] = reply.json()["checks"]["workers"]["details"]
        return details, metric(api, "agenthost_workers"), words(admin.get(path_of("index"))).lower()

    details, count, page = shown()
    assert (details.startswith("No worker"), count, "workers warning no worker" in page) == (True, 0, True)
    assert metric(api, "agenthost_worker_heartbeat_age_seconds") == float("inf")

    workers.beat()
    monkeypatch.setattr(workers, "SILENT_AFTER_SECONDS", 600)  # So that a slow test cannot outlast it.
    details, count, page = shown()
    assert (details.startswith("1 alive"), count, "workers ready 1 alive" in page) == (True, 1, True)

    Heartbeat.objects.update(seen_at=timezone.now() - timedelta(seconds=workers.SILENT_AFTER_SECONDS))
    details, count, page = shown()
    assert ("a heartbeat for" in details, count, "workers warning no worker" in page) == (True, 0, True)
    assert workers.SILENT_AFTER_SECONDS <= metric(api, "agenthost_worker_heartbeat_age_seconds") < 1200


@pytest.mark.e2e
def test_turns_complete_without_the_metrics_folder(deployment, agents_file, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    server = deployment.serve(
        agents_file, worker=True, TMPDIR=str(temporary), AGENTHOST_SHUTDOWN_DELAY_SECONDS="0"
    )
    # As a cleaner of /tmp would. No turn has run, so each process has still to make its files.
    [folder] = temporary.glob("agenthost-metrics-*")
    shutil.rmtree(folder)

    alice = server.user("alice")
    assert alice.say()["status"] == "completed"
    assert alice.stream()[-1]["type"] == "response.completed"
    assert alice.wait(alice.say(background=True))["status"] == "completed"
    assert "Telemetry is being lost" in server.log
    assert "could not be committed" not in server.log
    wait_until(lambda: metric(server, "agenthost_workers") == 1, what="the database's gauges")
    server.send(signal.SIGTERM)
    assert server.popen.wait(60) == 0


def test_a_broken_tracer_changes_no_turn(alice, monkeypatch):
    def broken(*_, **__):
        raise RuntimeError

    agents.recall()
    monkeypatch.setattr(spans.tracer, "start_span", broken)
    assert alice.say()["status"] == "completed"


@pytest.mark.parametrize("name", ["licence", "database", "draining", "workers"])
def test_readiness_keeps_an_adapters_problem_whatever_its_name(api, alice, name):
    async def inspect():
        return Inspection(problems={name: "It has run out."})

    agents.recall()
    registry.agents["recall"].adapter = SimpleNamespace(inspect=inspect)
    reply = probe(api, "readiness")
    check = reply.json()["checks"][name]
    assert (reply.status_code, check["ok"], check["details"][:1]) == (503, False, ["recall: It has run out."])
    assert alice.refusal() == (503, "agent_not_ready")


@pytest.mark.e2e
@pytest.mark.parametrize("processes", ["1", "2"])
def test_the_port_stays_open_after_sigterm_and_shows_503(deployment, agents_file, tmp_path, processes):
    # Far longer than the test, so that only the delay can be what keeps the idle server's port open.
    server = deployment.serve(
        agents_file, "--workers", processes, worker=True, AGENTHOST_SHUTDOWN_DELAY_SECONDS="600"
    )
    alice = server.user("alice")
    running = alice.say(str(tmp_path / "go"), model="waits", background=True)
    alice.wait(running, until=["in_progress"])
    [worker] = workers_of(server)
    if processes == "2":
        # One that is still starting has nothing to drain. With the first paused, only the other can answer.
        first = psutil.Process(int(text(alice.say(model="pid"))))
        first.suspend()
        assert probe(server, "liveness").status_code == 200
        first.resume()

    server.send(signal.SIGTERM)
    wait_until(lambda: probe(server, "readiness").status_code == 503, what="a 503")
    (tmp_path / "go").touch()
    # The worker drains alongside. After the server, the two drains would outlast a platform's patience.
    wait_until(lambda: not worker.is_running(), 30, what="the worker to end")

    assert listening(server.port)
    reply = probe(server, "readiness")
    assert (reply.status_code, reply.json()["checks"]["draining"]["ok"]) == (503, False)
    assert probe(server, "liveness").status_code == 200
    assert alice.refusal() == (503, "server_draining")
    assert text(alice.wait(running)) == "done"
