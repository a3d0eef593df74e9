"""Keeps a process's leases from a thread, so that an agent that blocks the event loop costs no turn."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial

from agenthost.protocol.errors import ApiError
from agenthost.runtime import leases
from sessions_app import db
from sessions_app.conf import conf

logger = logging.getLogger(__name__)


def tick() -> float:
    return min(0.5, conf().lease_seconds / 6)


class LeaseKeeper:
    def __init__(self, running: Callable[[], Collection[int]], on_lost: Callable[[set[int]], object]) -> None:
        # Until when each lease is renewed. A turn that its loop has failed to end is then ended by others.
        self.deadlines: dict[int, float] = {}
        self._running, self._on_lost = running, on_lost
        self._renew_at = 0.0

    def run(self, stopped: threading.Event) -> None:
        pause = tick()
        while not stopped.wait(pause):
            started = time.monotonic()
            with surviving_errors():
                self._round()
            # With thousands of turns a round takes a while, and must not become the process's main work.
            pause = min(max(tick(), 20 * (time.monotonic() - started)), conf().lease_seconds / 6)

    def _round(self) -> None:
        now, running = time.monotonic(), set(self._running())
        due = [lease for lease, deadline in dict(self.deadlines).items() if deadline > now]
        if not due:
            return
        renewing = now >= self._renew_at
        held = db.ahead(
            partial(leases.renew if renewing else leases.still_held, due), writing=renewing
        ).result()
        if renewing:
            self._renew_at = now + conf().lease_seconds / 3 - tick() / 2
        # Those were cancelled, deleted or taken for dead, in any process.
        if lost := {lease for lease in due if lease in running and lease not in held}:
            self._on_lost(lost)


@contextmanager
def surviving_errors() -> Iterator[None]:
    """Keeps a periodic job going after any error. Outages and refusals have been logged already."""
    try:
        yield
    except (db.DatabaseUnavailable, ApiError):
        pass
    except Exception:
        logger.exception("A round of upkeep failed")
