"""Workers' heartbeats, which show whether anything is there to take background turns."""

import os
import socket
from dataclasses import dataclass
from datetime import timedelta

from sessions_app import clock
from sessions_app.models import Heartbeat

BEAT_SECONDS = 5
SILENT_AFTER_SECONDS = 3 * BEAT_SECONDS
_SILENCE = timedelta(seconds=SILENT_AFTER_SECONDS)


@dataclass(frozen=True)
class Workers:
    alive: int
    # Since the newest heartbeat. None if there is none.
    silent_seconds: float | None

    def __str__(self) -> str:
        if self.alive:
            return f"{self.alive} alive. The last heartbeat was {self.silent_seconds:.0f} s ago."
        since = "" if self.silent_seconds is None else f" for {self.silent_seconds:.0f} s"
        return (
            f"No worker has sent a heartbeat{since}, so background turns stay queued and nothing is pruned."
        )


def own_name() -> str:
    return f"agenthost-{os.getpid()}@{socket.gethostname()}"


def beat() -> None:
    now = clock.now()
    if not Heartbeat.objects.filter(name=own_name()).update(seen_at=now):
        Heartbeat.objects.exclude(seen_at__range=(now - _SILENCE, now + _SILENCE)).delete()
        Heartbeat.objects.create(name=own_name(), seen_at=now)


def sign_off() -> None:
    Heartbeat.objects.filter(name=own_name()).delete()


def survey() -> Workers:
    now = clock.now()
    beats = Heartbeat.objects.filter(seen_at__lt=now + _SILENCE).values_list("seen_at", flat=True)
    ages = [max((now - seen).total_seconds(), 0) for seen in beats]
    return Workers(sum(age < SILENT_AFTER_SECONDS for age in ages), min(ages, default=None))
