"""Upgrades a busy host of 1.0.0: first by the manual, and then with its processes left running."""

import argparse
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import httpx

from sessions_app.fence import MESSAGE
from tests.bench import report, sides
from tests.bench.encryption import TURNS, fill, gigabytes
from tests.bench.report import goal
from tests.bench.upgrade_users import NAMES, Users
from tests.release import backups
from tests.support.processes import ROOT, Deployment, Process
from tests.support.servers import Postgres, Redis, free_port, wait_until
from tests.transfer.sites import query, succeeded

COMMIT = "d7d78d3"
CONTENT = {
    "sessions_app_session": "stamp",
    "sessions_app_turn": "request",
    "sessions_app_item": "body",
    "sessions_app_approval": "item",
    "sessions_app_memory": "entry",
    "sessions_app_eventbatch": "events",
    "checkpoints_app_checkpoint": "payload",
}


def install_old(folder):
    if not (program := folder / "bin/agenthost").exists():
        print(f"Installing 1.0.0 in {folder}")
        with tempfile.TemporaryDirectory() as source:
            run = partial(subprocess.run, check=True, cwd=source)
            run(["git", "archive", "-o", f"{source}/old.tar", COMMIT], cwd=ROOT)
            run(["tar", "xf", "old.tar"])
            run([sys.executable, "-m", "venv", folder])
            run([folder / "bin/pip", "install", "-q", "-c", "constraints.txt", ".[agent-framework]"])
    return program


class OldDeployment(Deployment):
    """Its processes run outside the checkout, so that they import none of it."""

    def start(self, *arguments, port=None):
        log = self.folder / f"old-{arguments[0]}-{len(self.processes)}.log"
        self.processes.append(Process([self.program, *map(str, arguments)], self.env, log, self.folder, port))
        return self.processes[-1]

    def run(self, *arguments):
        command = [self.program, *arguments]
        return subprocess.run(
            command, env=self.env, cwd=self.folder, capture_output=True, text=True, timeout=240
        )


@contextmanager
def busy_host(options, turns):
    """Yields the old deployment, with a web process, a worker and beat, the new one, and the users."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = stack.enter_context(Postgres(durable=True)) if options.database == "postgresql" else None
        env = sides.clean_environment() | {
            "AGENTHOST_MODE": "hosted",
            "AGENTHOST_SECRET_KEY": "only-for-the-benchmark-" * 3,
            "AGENTHOST_AGENTS": str(ROOT / "tests/bench/hosted/upgraded.py"),
            "AGENTHOST_DATA_DIR": str(folder),
            "DATABASE_URL": backups.new_database(postgres, folder),
            "CELERY_BROKER_URL": stack.enter_context(Redis()).url,
            # These shorten the run, and not the time for which the host is down.
            "AGENTHOST_DRAIN_SECONDS": "3",
            "AGENTHOST_PRUNE_INTERVAL_SECONDS": "5",
            "RELEASE": str(folder / "release"),
        }
        old, new = stack.enter_context(OldDeployment(folder)), stack.enter_context(Deployment(folder))
        old.program, old.env = install_old(options.old.resolve()), env | {"PYTHONPATH": ""}
        old.postgres = postgres
        new.env = env | ({"AGENTHOST_LEDGER_URL": postgres.create_database("ledger")} if postgres else {})
        succeeded(old.run("migrate"))
        key = succeeded(old.run("keys", "create")).strip()
        web = old.serve(wait=False)
        old.worker(), old.start("beat"), web.wait_until_live()
        web.user("earlier", key=key).say()
        fill(env["DATABASE_URL"], turns)
        if postgres:
            query(env["DATABASE_URL"], "ANALYZE")  # As autovacuum would have.
        users = Users(web, key)
        succeeded(old.run("hold", "add", "--user", "held", "--reason", "A dispute"))
        with users:
            wait_until(lambda: len(users.times(web)) > 10 * len(NAMES), 120)
            yield old, new, users
        try:
            check(new, users)
        finally:
            errors = [line for one in new.processes for line in one.log.splitlines() if '"ERROR"' in line]
            print(*(f"  {line}\n" for line in errors[:5]), sep="", end="")
            goal("errors that the new host logged", len(errors), most=0)


def start_new(new, users):
    Path(new.env["RELEASE"]).touch()
    web = new.serve(wait=False)
    new.worker("--beat")
    users.hosts.append(web)
    wait_until(lambda: len(users.times(web)) > 5 * len(NAMES), 240, "the new host's turns")
    return web


def check(new, users):
    web = users.hosts[-1]
    for host, name in ((users.hosts[0], "old"), (web, "new")):
        refusals = {cause: count for (by, cause), count in users.refusals.items() if by is host}
        print(f"  The {name} host acknowledged {len(users.times(host))} turns. Other answers: {refusals}")
    losses = list(users.losses(web))
    if "legal hold" not in new.run("erase", "--user", "held", "--reason", "Asked", "--yes").stderr:
        losses.append("The hold is gone")
    print(*(f"  {loss}\n" for loss in losses), sep="", end="")
    goal("things lost", len(losses), most=0)
    failed = sum(n for (by, cause), n in users.refusals.items() if by is web and cause != "ConnectError")
    goal("turns that the new host refused or failed", failed, most=0)
    unencrypted = "SELECT count(*) FROM {0} WHERE length({1}) > 0 AND substr({1}, 1, 1) NOT IN (%s, %s)"
    counts = (
        query(new.env["DATABASE_URL"], unencrypted.format(table, f"encrypted_{name}"), b"\1", b"\2")[0][0]
        for table, name in CONTENT.items()
    )
    goal("values in the old format", sum(counts), most=0)
    succeeded(new.run("audit", "verify"))


def timed(new, *command):
    started, process = time.monotonic(), new.start(*command)
    assert process.popen.wait(report.MOST_SECONDS) == 0, process.log
    return time.monotonic() - started


def stop(*processes):
    for process in processes:
        process.send(signal.SIGTERM)
    for process in processes:
        process.popen.wait(120)


def by_the_manual(options):
    with busy_host(options, options.turns) as (old, new, users):
        size, (web, worker, beat) = gigabytes(new.env["DATABASE_URL"]), old.processes
        print(f"By the manual, on {options.database}, with {options.turns:,} stored turns in {size:.2f} GB")
        stop(worker, beat)
        queued = "SELECT count(*) FROM sessions_app_turn WHERE status = 'queued'"
        wait_until(lambda: query(new.env["DATABASE_URL"], queued)[0][0] > 4)
        stop(web)
        commands = (["backup", "--out", new.folder / "backup"], ["migrate"], ["preflight"])
        seconds = {command[0]: timed(new, *command) for command in commands}
        first = min(answered for _, answered in users.times(start_new(new, users)))
        down = first - max(answered for _, answered in users.times(web))
        seconds["stopping and starting"] = down - sum(seconds.values())
        print(f"  Down for {down:.0f} s: {', '.join(f'{name} {one:.0f} s' for name, one in seconds.items())}")
        # The way back.
        old.env["DATABASE_URL"] = backups.new_database(old.postgres, old.folder)
        backups.restore(old.postgres, new.folder / "backup", old.env["DATABASE_URL"])
        succeeded(old.run("audit", "verify"))


def left_running(options):
    with busy_host(options, min(options.turns, 2000)) as (old, new, users):
        print(f"With a web process, a worker and beat of 1.0.0 left running, on {options.database}")
        web, worker, _ = old.processes
        timed(new, "migrate", "sessions_app", "0003_close_to_old_processes")
        closed = time.monotonic()
        killed = new.start("migrate")
        wait_until(lambda: "Encrypted" in killed.log, 240)
        killed.kill()
        timed(new, "migrate")
        logged = worker.log.count(MESSAGE)
        start_new(new, users)
        late = sum(sent > closed for sent, _ in users.times(web))
        goal("turns that 1.0.0 took after the first migration", late, most=0)
        print(f"  Its /readiness is {httpx.get(f'{web.url}/readiness', trust_env=False).status_code}")
        wait_until(lambda: worker.log.count(MESSAGE) > logged, what="the old worker to log the cause")
        said = MESSAGE if options.database == "postgresql" else "no such column: sessions_app_sealkey"
        erase = ["erase", "--user", NAMES[0], "--reason", "Asked", "--yes"]
        commands = (["prune"], erase, ["keys", "create"], ["worker"], ["serve", "--port", str(free_port())])
        unclear = sum(
            not done.returncode or said not in done.stderr for done in (old.run(*c) for c in commands)
        )
        goal("commands of 1.0.0 that do not refuse with the cause", unclear, most=0)
        assert "No migrations to apply" in succeeded(old.run("migrate"))


if __name__ == "__main__":
    parts = {"manual": by_the_manual, "left-running": left_running}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=TURNS, help="Stored before the upgrade.")
    parser.add_argument("--database", choices=["postgresql", "sqlite"], default="postgresql")
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--old", type=Path, default=ROOT / ".venv-1.0.0", help="1.0.0's environment.")
    given = parser.parse_args()
    report.run(*(partial(part, given) for name, part in parts.items() if given.only in (None, name)))
