"""Two web processes and two workers on PostgreSQL and Redis, and the ways to hurt them."""

import signal
import time
from contextlib import ExitStack

import redis

from tests.bench.sides import clean_environment
from tests.support.processes import Deployment
from tests.support.servers import Postgres, Redis, free_port, wait_until


class Site(ExitStack):
    def __init__(self, folder, lease, break_fencing):
        super().__init__()
        self.folder, self.lease, self.break_fencing = folder, lease, break_fencing
        self.ledger = folder / "ledger"
        self.ledger.touch()
        self.ports = {"web 1": free_port(), "web 2": free_port(), "worker 1": None, "worker 2": None}
        self.urls = [f"http://127.0.0.1:{port}" for port in self.ports.values() if port]
        self.running = {}

    def open(self):
        self.postgres, self.redis = self.enter_context(Postgres(durable=True)), self.enter_context(Redis())
        self.deployment = self.enter_context(Deployment(self.folder))
        self.deployment.env = clean_environment() | {
            "DATABASE_URL": self.postgres.create_database("chaos"),
            "CELERY_BROKER_URL": self.redis.url,
            "AGENTHOST_DATA_DIR": str(self.folder / "data"),
            "AGENTHOST_AGENTS": "tests.chaos.agents",
            "AGENTHOST_LEASE_SECONDS": str(self.lease),
            "AGENTHOST_DRAIN_SECONDS": "0.1",
            "AGENTHOST_PRUNE_GRACE_SECONDS": "1",
            "AGENTHOST_PRUNE_INTERVAL_SECONDS": "5",
            "CHAOS_LEDGER": str(self.ledger),
            "CHAOS_BREAK_FENCING": "1" * self.break_fencing,
        }
        self.deployment.run("migrate").check_returncode()
        for name in self.ports:
            self.start(name)

    def start(self, name):
        port = self.ports[name]
        self.running[name] = self.deployment.serve(port=port) if port else self.deployment.worker("--beat")
        if not port:  # One that is still starting cannot be hurt usefully.
            pid = self.running[name].pid
            beat = f"SELECT 1 FROM sessions_app_heartbeat WHERE name LIKE 'agenthost-{pid}@%'"
            wait_until(lambda: self.sql(beat), 120, name)

    def kill(self, name):
        self.running[name].kill()
        self.start(name)

    def redeploy(self, name):
        self.running[name].send(signal.SIGTERM)
        self.running[name].popen.wait(60)
        self.start(name)

    def freeze(self, name):
        self.running[name].send(signal.SIGSTOP)
        time.sleep(self.lease * 1.5)
        self.running[name].send(signal.SIGCONT)

    def crash_postgresql(self, _):
        self.postgres.stop()
        time.sleep(0.5)
        self.postgres.start()

    def empty_redis(self, _):
        with redis.Redis.from_url(self.redis.url) as client:
            client.flushall()

    def sql(self, statement):
        return self.postgres.sql(statement, "chaos")


FAULTS = (Site.kill, Site.freeze, Site.crash_postgresql, Site.redeploy, Site.empty_redis)
