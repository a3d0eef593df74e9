"""The one event loop that runs a process's turns, since agents' clients bind to the first that uses them."""

import asyncio
import os
import threading
from contextlib import suppress

import uvloop

_servers: asyncio.AbstractEventLoop | None = None
# By process id, since a forked child does not get the thread.
_own: dict[int, asyncio.AbstractEventLoop] = {}
_starting = threading.Lock()


def adopt_running() -> None:
    """Say that the running loop is an ASGI server's, and so runs the turns of requests."""
    global _servers
    _servers = asyncio.get_running_loop()


def current() -> asyncio.AbstractEventLoop:
    return _servers if _servers and _servers.is_running() else own()


def own() -> asyncio.AbstractEventLoop:
    """For a process that is no ASGI server. It is started on first use, and runs until the process ends."""
    with _starting:
        if os.getpid() not in _own:
            loop = _own[os.getpid()] = uvloop.new_event_loop()
            threading.Thread(target=_run_for_ever, args=[loop], name="agenthost-turns", daemon=True).start()
        return _own[os.getpid()]


def own_if_started() -> asyncio.AbstractEventLoop | None:
    return _own.get(os.getpid())


def _run_for_ever(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # From an agent's callback. Tasks' are caught sooner.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
