"""Runs the processes behind `serve`."""

import asyncio
import os
import resource
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import uvicorn
import watchfiles
from django.conf import settings
from django.core.management import CommandError
from prometheus_client import values

from agenthost.health.metrics import DIRECTORY
from agenthost.runtime.supervisor import supervisor
from agenthost.server import processes
from agenthost.server.worker import POLL_SECONDS
from sessions_app.conf import conf


def check_port(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, OverflowError) as error:
        raise CommandError(f"Cannot listen on {host}:{port}. Choose another host or port. {error}") from None


def serve(host: str, port: int, workers: int, *, with_worker: bool) -> None:
    with _beside(["--beat"] if with_worker else None, several=workers > 1):
        if workers > 1:  # A single web process is this one, and does so itself.
            processes.pass_signals_to_children()
        uvicorn.run(application_name(), host=host, port=port, workers=workers, **_server_options())


async def serve_on_this_loop(host: str, port: int) -> None:
    """For agents that no other process could import. Background turns run here, and tasks in a child."""
    server = uvicorn.Server(uvicorn.Config(application_name(), host=host, port=port, **_server_options()))
    with _beside(["--beat", "--no-turns"], several=False):
        supervisor().take_background_turns(POLL_SECONDS)
        serving = asyncio.create_task(server.serve())
        try:
            await asyncio.shield(serving)
        finally:  # When the caller is cancelled.
            server.should_exit = True
            await asyncio.wait([serving])


def application_name() -> str:
    return ":".join(getattr(settings, "ASGI_APPLICATION", "agenthost.asgi.application").rsplit(".", 1))


@contextmanager
def _beside(worker_options: list[str] | None, *, several: bool) -> Iterator[None]:
    """What a server needs around it: open files, a place for all processes' metrics, and the worker."""
    # Every stream is a file, and the usual soft limit is 1,024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2**20), most))
    with ExitStack() as stack:
        if DIRECTORY not in os.environ and (several or worker_options):
            _share_metrics(stack.enter_context(tempfile.TemporaryDirectory(prefix="agenthost-metrics-")))
        if worker_options:
            patience = conf().drain_seconds + 5
            stack.enter_context(processes.child("worker", *worker_options, patience=patience, restart=True))
        yield


def _server_options() -> dict[str, Any]:
    return {
        "http": "agenthost.http_protocol:Protocol",
        "ws": "agenthost.websocket_protocol:Protocol",
        "backlog": 4096,
        "access_log": False,
        "log_config": None,
        "server_header": False,
        # Longer than the idle time of clients and proxies, so that they close first.
        "timeout_keep_alive": conf().keep_alive_seconds,
        # By default a process that is busy for 5 seconds is killed, with all of its turns.
        "timeout_worker_healthcheck": int(conf().turn_seconds),
        # Turns have drained by then. This cuts off only followers, which can resume elsewhere.
        "timeout_graceful_shutdown": 2,
    }


def serve_reloading(agents: str) -> None:
    """Run `serve` as a child, and start it again, worker and all, after each change."""
    folders = {Path.cwd(), *([Path(agents).resolve().parent] if Path(agents).is_file() else [])}
    changes = watchfiles.watch(*folders, watch_filter=watchfiles.PythonFilter(), raise_interrupt=False)
    arguments = [
        argument for argument in sys.argv[1:] if len(argument) < 4 or not "--reload".startswith(argument)
    ]
    while True:
        with processes.child(*arguments, patience=10, stop_with=signal.SIGINT):
            if next(changes, None) is None:
                return


def _share_metrics(directory: str) -> None:
    os.environ[DIRECTORY] = directory
    # The library chose how to store values when it was imported. No metric has been given one yet.
    values.ValueClass = values.get_value_class()
