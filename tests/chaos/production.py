"""Hosted mode behind PgBouncer, with a synchronous standby, a ledger, both brokers and a webhook."""

import secrets
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import kombu

from tests.chaos.receiver import Receiver
from tests.chaos.site import Site
from tests.chaos.styles import Chain, Chat, Conversation, Replay, WebSocket
from tests.support.servers import PgBouncer, Postgres, RabbitMQ, Redis, wait_until

# The snapshot for the restore is at most this many faults old, since each later fact takes time to replay.
SNAPSHOT_FAULTS = 20
# Each crash and promotion resets the counters that start autovacuum, so it would never run.
VACUUM_FAULTS = 20


class ProductionSite(Site):
    faults = (
        *Site.faults,
        "promote_standby",
        "kill_pgbouncer",
        "kill_broker",
        "crash_ledger",
        "refuse_webhooks",
    )
    users, clients_retry = 24, True
    styles = {Chain(): 25, Conversation(): 15, Replay(): 10, Chat(): 25, WebSocket(): 25}
    # A background turn or an approval costs as much as five plain turns. So that a long run is not too
    # long, they come only around the faults. Their steps are slow, so that a fault meets some.
    calm_after, step_seconds = 2, 0.3
    topics = {"hi": 90, "ship": 6, "pay": 2, "refund": 2}
    visits, background_turns, quick_turns = 0.04, 0.13, 0.96
    pause, reads_in_bulk = (0.1, 0.5), True

    def start_servers(self):
        self.postgres = Postgres(durable=True)
        self.standby = self.snapshot = None
        self.callback(self._remove_clusters)
        self.postgres.create_database("chaos")
        self.postgres.configure(wal_keep_size="256MB", wal_retrieve_retry_interval="200ms")
        self._add_standby()
        self.ledger = self.enter_context(Postgres(durable=True))
        # By default it waits 15 s after a server has refused it.
        self.pooler = self.enter_context(PgBouncer(self.postgres, server_login_retry=0.3))
        self.redis, self.rabbit = self.enter_context(Redis()), self.enter_context(RabbitMQ())
        # RabbitMQ takes long to start, and the next faults do not wait for that.
        self.restarter = self.enter_context(ThreadPoolExecutor(1))
        self.broker, self.broker_started = self.rabbit, self.restarter.submit(bool)
        self.receiver = self.enter_context(Receiver(self.record))
        self.settings |= {
            "AGENTHOST_MODE": "hosted",
            "AGENTHOST_SECRET_KEY": secrets.token_hex(32),
            "DATABASE_URL": self.pooler.url("chaos"),
            "AGENTHOST_LEDGER_URL": self.ledger.create_database("ledger"),
            "CELERY_BROKER_URL": self.broker.url,
            "AGENTHOST_WEBHOOK_PRIVATE_HOSTS": self.receiver.address,
            "AGENTHOST_WEBHOOK_SECONDS": "5",
            "AGENTHOST_PRUNE_INTERVAL_SECONDS": "15",
            "CHAOS_CACHE_EVERY_HISTORY": "1",
            # Longer than any client here goes on trying.
            "AGENTHOST_RETRY_SECONDS": "600",
        }

    def open(self):
        super().open()
        self.key = self.command("keys", "create")
        self.operator_key = self.command("keys", "create", "--operator")
        self.receiver.secret = self.command("webhooks", "add", "--url", f"http://{self.receiver.address}/")

    def before_fault(self, number, total):
        super().before_fault(number, total)
        if number % VACUUM_FAULTS == 5:
            self.sql("VACUUM (ANALYZE, SKIP_LOCKED, TRUNCATE false)")
        if number == total // 2 + 1:
            self._move_to_redis()
        if number == max(total // 2, total - SNAPSHOT_FAULTS) + 1:
            self.snapshot = Postgres(copy_of=self.postgres)
            self.snapshot.configure(synchronous_standby_names="")

    def crash_postgresql(self, name):
        super().crash_postgresql(name)
        # Recovery shows the commits that were still waiting for the standby.
        self._wait_for_standby()

    def promote_standby(self, _):
        """The link breaks first, so that the primary dies with commits that the standby will never have."""
        self.standby.configure(primary_conninfo="")
        time.sleep(0.5)
        with self.postgres:
            self.postgres.stop()
            self.postgres, self.standby = self.standby, None
            assert self.postgres.sql("SELECT pg_promote(true, 120)") == [(True,)]
            self.pooler.point_at(self.postgres)
        self._add_standby()

    def kill_pgbouncer(self, _):
        self.pooler.stop()
        time.sleep(0.3)
        self.pooler.start()
        self.pooler.wait_until_listening()

    def kill_broker(self, _):
        self.broker_started.result()
        self.rabbit.kill() if self.broker is self.rabbit else self.redis.stop()
        time.sleep(1)
        self.broker_started = self.restarter.submit(self._restart_broker)

    def empty_broker(self, name):
        self.broker_started.result()
        if self.broker is self.redis:
            super().empty_broker(name)
            return
        with self._rabbits_queue() as queue:
            queue.purge()

    def crash_ledger(self, _):
        self.ledger.stop()
        time.sleep(1)
        self.ledger.start()

    def refuse_webhooks(self, _):
        self.receiver.refusals_left = 20

    def clusters(self):
        found = {**super().clusters(), "ledger": self.ledger, "snapshot": self.snapshot}
        return {name: cluster for name, cluster in found.items() if cluster}

    @contextmanager
    def _rabbits_queue(self):
        with kombu.Connection(self.rabbit.url, connect_timeout=60) as connection:
            queue = kombu.Queue("agenthost", channel=connection.channel())
            queue.queue_declare()
            yield queue

    def _restart_broker(self):
        if self.broker is self.redis:
            self.redis.start()
            return
        try:
            self.rabbit.start()
            with self._rabbits_queue():
                pass
        except Exception as error:  # A kill can leave its files unreadable, which is no fault of the host's.
            print(f"RabbitMQ starts again without its data, after {error!r:.200}", flush=True)
            self.rabbit.kill()
            shutil.rmtree(self.rabbit.folder / "data")
            self.rabbit.start()

    def _move_to_redis(self):
        """By a rolling restart, so that one run has half of its faults on each broker."""
        print("Moving from RabbitMQ to Redis.", flush=True)
        self.broker_started.result()
        self.broker = self.redis
        self.deployment.env["CELERY_BROKER_URL"] = self.redis.url
        for name in self.ports:
            self.redeploy(name)
        self.rabbit.kill()

    def _add_standby(self):
        """Commits wait for it only once it is there. No fault comes before then."""
        self.standby = Postgres(durable=True, copy_of=self.postgres, standby=True)
        self.postgres.configure(synchronous_standby_names="*")
        self.postgres.sql("CHECKPOINT")  # It is the checkpointer that tells the other processes to wait.
        self._wait_for_standby()

    def _wait_for_standby(self):
        [(position,)] = self.postgres.sql("SELECT pg_current_wal_flush_lsn()::text")
        level = f"SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync' AND flush_lsn >= '{position}'"
        wait_until(lambda: self.postgres.sql(level), 120, "the standby")

    def _remove_clusters(self):
        for cluster in filter(None, (self.snapshot, self.standby, self.postgres)):
            cluster.__exit__()
