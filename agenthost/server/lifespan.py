"""The start and the end of a web process: its check of the database, and draining on a signal."""

import asyncio
import signal
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from agenthost.runtime.supervisor import supervisor
from agenthost.server import processes
from sessions_app import db, isolation
from sessions_app.conf import conf


async def lifespan(receive: Callable[[], Awaitable[Any]], send: Callable[[Any], Awaitable[None]]) -> None:
    await receive()
    try:
        with suppress(db.DatabaseUnavailable):  # Each connection is checked once it can be made.
            await db.read(isolation.require)
    except isolation.NotIsolated as error:
        await send({"type": "lifespan.startup.failed", "message": f"agenthost: {error}"})
        return
    supervisor().on_hung = processes.exit_if_restarted
    supervisor().open_agents()
    signalled = threading.Event()
    if threading.current_thread() is threading.main_thread():
        _drain_before(signal.SIGTERM, conf().drain_seconds, conf().shutdown_delay_seconds, signalled)
        _drain_before(signal.SIGINT, 0, 0, signalled)
    await send({"type": "lifespan.startup.complete"})
    await receive()
    await supervisor().close()
    if signalled.is_set():
        processes.exit_within(processes.TIDYING_SECONDS)
    await send({"type": "lifespan.shutdown.complete"})


def _drain_before(number: int, grace: float, delay: float, signalled: threading.Event) -> None:
    """Delay the server's own handler, which closes the port, so that readiness can be seen to fail."""
    loop, servers_handler = asyncio.get_running_loop(), signal.getsignal(number)
    if not callable(servers_handler):
        return

    async def drain(frame: FrameType | None) -> None:
        await asyncio.gather(supervisor().drain(grace), asyncio.sleep(delay))
        servers_handler(number, frame)

    def on_signal(_: int, frame: FrameType | None) -> None:
        signalled.set()
        processes.signal_children(number)
        processes.exit_within(max(grace, delay) + processes.CUTTING_OFF_SECONDS)  # The loop may be blocked.
        asyncio.run_coroutine_threadsafe(drain(frame), loop)

    signal.signal(number, on_signal)
