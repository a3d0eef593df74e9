"""Throwaway servers on loopback."""

import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import psycopg
import pytest

# Below the range from which the system picks ports, so no connection takes one before its server starts.
PORTS = range(20000, 30000)
_claims = []


def free_port():
    """A port that no other test process is given while this one lives."""
    while True:
        port = random.SystemRandom().choice(PORTS)
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            # Holding the UDP port of that number leaves the TCP port free.
            claim.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
        else:
            _claims.append(claim)
            return port


def wait_until(condition, seconds=60, what=None):
    """Poll until `condition` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what or condition}"
        time.sleep(0.05)
    return result


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def find_program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    return shutil.which(name, path=os.pathsep.join([*map(str, debian), os.environ["PATH"], "/usr/sbin"]))


def need(name):
    """The program's path. Without it the test is skipped, except in CI, where it fails."""
    if not (path := find_program(name)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


class Postgres:
    """A cluster whose databases belong to an ordinary role, so that row-level security applies."""

    def __init__(self, *, durable=False, copy_of=None, standby=False):
        """With `copy_of`, it starts as a snapshot of that running cluster. A `standby` then follows it."""
        self.bin = Path(need("initdb")).resolve().parent
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="agenthost-pg-"))
        self.durable = durable
        # PostgreSQL refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(self.folder, self.user)
        if copy_of:
            source = ["-d", copy_of.url("postgres", "postgres"), "-c", "fast", "--no-manifest"]
            self._run("pg_basebackup", "-D", "data", "-N", *source, *["-R"] * standby)
            self.start()
            return
        self._run("initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")
        self.start()
        self.sql("CREATE ROLE app LOGIN")

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder} -c fsync={'on' if self.durable else 'off'}"
        self._run("pg_ctl", "-D", "data", "-l", "log", "-o", options, "-w", "start")

    def stop(self):
        """As a crash would: with no checkpoint and no goodbye to clients."""
        self._run("pg_ctl", "-D", "data", "-m", "immediate", "-w", "stop")

    def configure(self, **settings):
        for name, value in settings.items():
            self.sql(f"ALTER SYSTEM SET {name} = '{value}'")
        self.sql("SELECT pg_reload_conf()")

    @contextmanager
    def frozen(self):
        """As a stalled disk or a paused machine would: connections stay open, and nothing answers."""
        first = psutil.Process(int((self.folder / "data/postmaster.pid").read_text().split()[0]))
        with ExitStack() as thaw:
            first.suspend()
            thaw.callback(first.resume)
            for child in first.children():
                with suppress(psutil.NoSuchProcess):
                    child.suspend()
                    thaw.callback(child.resume)
            yield

    def url(self, database, role="app"):
        return f"postgresql://{role}@127.0.0.1:{self.port}/{database}"

    def create_database(self, name):
        self.sql(f"CREATE DATABASE {name} OWNER app")
        return self.url(name)

    def sql(self, statement, database="postgres"):
        """Run one statement as the superuser."""
        with psycopg.connect(self.url(database, "postgres"), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if listening(self.port):
            self.stop()
        shutil.rmtree(self.folder)

    def _run(self, program, *arguments):
        command = [self.bin / program, *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL)


class Redis:
    def __init__(self, certificate=None):
        """With `certificate`, a file that also holds its key, it speaks only TLS."""
        self.port, self.certificate = free_port(), certificate
        self.url = f"{'rediss' if certificate else 'redis'}://127.0.0.1:{self.port}/0"
        self.start()

    def start(self):
        command = [need("redis-server"), "--bind", "127.0.0.1", "--save", ""]
        if self.certificate:
            command += ["--port", "0", "--tls-port", str(self.port), "--tls-auth-clients", "no"]
            command += ["--tls-cert-file", self.certificate, "--tls-key-file", self.certificate]
        else:
            command += ["--port", str(self.port)]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        wait_until(lambda: listening(self.port), what="Redis")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class PgBouncer:
    """In front of `postgres`, in transaction mode, and otherwise with its defaults and these `settings`."""

    def __init__(self, postgres, **settings):
        self.program, self.port = need("pgbouncer"), free_port()
        self.user, self.settings = postgres.user, settings
        self.folder = Path(tempfile.mkdtemp(prefix="agenthost-pgbouncer-"))
        (self.folder / "users").write_text('"app" ""\n')
        self._write_settings(postgres)
        # Like PostgreSQL, it refuses to run as root.
        for path in (self.folder, *self.folder.iterdir()) if self.user else ():
            shutil.chown(path, self.user)
        self.start()

    def start(self):
        command = [self.program, "-q", "pgbouncer.ini"]
        self.process = subprocess.Popen(command, cwd=self.folder, user=self.user)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def wait_until_listening(self):
        wait_until(lambda: listening(self.port), what="PgBouncer")

    def point_at(self, postgres):
        self._write_settings(postgres)
        self.process.send_signal(signal.SIGHUP)

    def _write_settings(self, postgres):
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\npool_mode = transaction\n"
            + "".join(f"{name} = {value}\n" for name, value in self.settings.items())
        )

    def url(self, database):
        return f"postgresql://app@127.0.0.1:{self.port}/{database}"

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.push(self)
            self.wait_until_listening()
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)


class RabbitMQ:
    """One node with an epmd of its own. Erlang would otherwise leave a daemon on every interface."""

    def __init__(self):
        # Debian's commands in /usr/sbin switch to the system's own account and data.
        debian = Path("/usr/lib/rabbitmq/bin")
        self.bin = debian if debian.exists() else Path(need("rabbitmq-server")).parent
        self.port, self._epmd_port, self.processes = free_port(), free_port(), []
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}//"
        self.folder = Path(tempfile.mkdtemp(prefix="agenthost-rabbitmq-"))
        (self.folder / "rabbitmq.conf").write_text(f"listeners.tcp.1 = 127.0.0.1:{self.port}\n")
        (self.folder / "plugins").write_text("[].\n")
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "LANG": "C.UTF-8",
            "ERL_EPMD_PORT": str(self._epmd_port),
            # One scheduler that does not spin, since the tests need the cores.
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} "
            "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none",
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": str(self.folder / "none"),
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self.folder / "none.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder / "log"),
            # The script then becomes the server, so that its pid is the one to signal.
            "RUNNING_UNDER_SYSTEMD": "true",
        }

    def start(self):
        server = self._spawn(self.bin / "rabbitmq-server")

        def is_up():
            assert server.poll() is None, (self.folder / "output").read_text()
            return listening(self.port)

        wait_until(is_up, 300, "RabbitMQ")

    def stop(self):
        """In good order, so that it closes its clients' connections itself."""
        self.processes[-1].terminate()
        self.processes[-1].wait(120)

    def kill(self):
        self.processes[-1].kill()
        self.processes[-1].wait()

    def control(self, *arguments):
        command = [self.bin / "rabbitmqctl", "-q", *arguments]
        return subprocess.check_output(command, env=self.env, cwd=self.folder, text=True, timeout=120)

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.push(self)
            self._spawn(need("epmd"), "-address", "127.0.0.1", "-port", str(self._epmd_port))
            wait_until(lambda: listening(self._epmd_port), what="epmd")
            self.start()
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        for process in reversed(self.processes):
            process.kill()
            process.wait()
        shutil.rmtree(self.folder)

    def _spawn(self, *command):
        with (self.folder / "output").open("ab") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self.processes.append(subprocess.Popen(command, env=self.env, cwd=self.folder, **streams))
        return self.processes[-1]
