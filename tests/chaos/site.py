"""Two web processes and two workers on PostgreSQL and Redis, and the ways to hurt them."""

import json
import math
import shutil
import signal
import time
from contextlib import ExitStack, suppress

import redis

from tests.bench.sides import clean_environment
from tests.chaos.styles import Chain, Conversation
from tests.support.processes import Deployment
from tests.support.servers import Postgres, Redis, free_port, listening, wait_until


class Site(ExitStack):
    """The basic layout, which starts quickly. Its clients use Responses over HTTP, and never retry."""

    # Each is a method, which is given the name of a process.
    faults = ("kill", "freeze", "crash_postgresql", "redeploy", "empty_broker")
    users, clients_retry = 12, False
    # Weights.
    styles, topics = {Chain(): 7, Conversation(): 3}, {"hi": 2, "pay": 1}
    # Shares: of sessions, those whose user is erased. Of the turns that could be in the background, those
    # that are. Of the others, those that save no checkpoint.
    visits, background_turns, quick_turns = 0, 0.45, 0
    # The least and the most seconds between two faults.
    pause = (0.3, 1)
    # The seconds after a fault's start from which users send only plain turns, until the next is near.
    calm_after = math.inf
    # How long each of the two steps takes, in a turn that is not quick.
    step_seconds = 0.08
    # Whether the checker reads most turns back without the API, which pays only in a long run.
    reads_in_bulk = False

    def __init__(self, folder, record, lease, break_fencing):
        super().__init__()
        self.folder, self.record, self.lease = folder, record, lease
        self.effects = folder / "effects"
        self.effects.touch()
        self.ports = {"web 1": free_port(), "web 2": free_port(), "worker 1": None, "worker 2": None}
        self.urls = [f"http://127.0.0.1:{port}" for port in self.ports.values() if port]
        self.running, self.ended_by_themselves = {}, []
        self.key = self.operator_key = None
        self.calm_from = math.inf
        self.settings = {
            "AGENTHOST_DATA_DIR": str(folder / "data"),
            "AGENTHOST_AGENTS": "tests.chaos.agents",
            "AGENTHOST_LEASE_SECONDS": str(lease),
            "AGENTHOST_DRAIN_SECONDS": "0.1",
            "AGENTHOST_SHUTDOWN_DELAY_SECONDS": "1",
            "AGENTHOST_EVENT_SECONDS": "86400",
            "AGENTHOST_PRUNE_GRACE_SECONDS": "1",
            "AGENTHOST_PRUNE_INTERVAL_SECONDS": "5",
            "CHAOS_STEP_SECONDS": str(self.step_seconds),
            "CHAOS_EFFECTS": str(self.effects),
            "CHAOS_BREAK_FENCING": "1" * break_fencing,
        }

    @property
    def is_calm(self):
        return time.monotonic() > self.calm_from

    def open(self):
        self.start_servers()
        self.deployment = self.enter_context(Deployment(self.folder))
        self.deployment.env = clean_environment() | self.settings
        # Or each restart would compile agenthost again.
        self.deployment.env.pop("PYTHONDONTWRITEBYTECODE", None)
        self.command("migrate")
        self.start(*self.ports)

    def start_servers(self):
        self.postgres, self.redis = self.enter_context(Postgres(durable=True)), self.enter_context(Redis())
        self.settings["DATABASE_URL"] = self.postgres.create_database("chaos")
        self.settings["CELERY_BROKER_URL"] = self.redis.url

    def start(self, *names):
        [(now,)] = self.sql("SELECT now()")
        for name in names:
            port = self.ports[name]
            process = (
                self.deployment.serve(port=port, wait=False) if port else self.deployment.worker("--beat")
            )
            self.running[name] = process
            self.record.log(started=name, log=process.log_path.name)
        for name in names:  # One that is still starting cannot be hurt usefully.
            if self.ports[name]:
                self.running[name].wait_until_live()
            else:
                pid = self.running[name].pid
                # In a long run, a process's id comes round again.
                own = f"name LIKE 'agenthost-{pid}@%' AND seen_at > '{now}'"
                beat = f"SELECT 1 FROM sessions_app_heartbeat WHERE {own}"
                wait_until(lambda beat=beat: self.sql(beat) or time.sleep(0.2), 120, name)

    def before_fault(self, number, total):
        self.replace_ended()

    def replace_ended(self):
        for name, process in self.running.items():
            if process.popen.poll() is not None:
                self.ended_by_themselves.append(process.log_path.name)
                self.kill(name)

    def kill(self, name):
        self.running[name].kill()
        self.start(name)

    def kill_all(self):
        for process in self.running.values():
            process.kill()

    def redeploy(self, name):
        self.running[name].send(signal.SIGTERM)
        self.running[name].popen.wait(60)
        self.kill(name)

    def freeze(self, name):
        self.running[name].send(signal.SIGSTOP)
        time.sleep(self.lease * 1.5)
        self.running[name].send(signal.SIGCONT)

    def crash_postgresql(self, _):
        self.postgres.stop()
        time.sleep(0.5)
        self.postgres.start()

    def empty_broker(self, _):
        with redis.Redis.from_url(self.redis.url) as client:
            client.flushall()

    def sql(self, statement):
        return self.postgres.sql(statement, "chaos")

    def command(self, *arguments):
        done = self.deployment.run(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def clusters(self):
        return {"postgresql": self.postgres}

    def keep_databases(self):
        """Beside the logs, with the settings that open them."""
        (self.folder / "settings.json").write_text(json.dumps(self.settings, indent=2))
        self.kill_all()
        for name, cluster in self.clusters().items():
            if listening(cluster.port):
                cluster.stop()
            with suppress(shutil.Error):  # A socket's file cannot be copied.
                shutil.copytree(cluster.folder, self.folder / name)
