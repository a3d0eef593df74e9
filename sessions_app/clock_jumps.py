"""Notices when the database's clock has jumped, so that nothing is deleted for an age that it never had.

Running processes note the time every minute. A longer silence is explained only by the machine's uptime.
"""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from sessions_app import clock
from sessions_app.models import ClockMark
from sessions_app.scopes import atomic

# A new time is believed once it has run steadily for this share of the jump, or for a day.
_WAITING_SHARE = 1 / 24
_LONGEST_WAIT = timedelta(days=1)


def check(*, accept: bool = False) -> str:
    """Note the time. Returns why it cannot be trusted, or ""."""
    with atomic():
        mark = ClockMark.objects.select_for_update().get_or_create(id=1)[0]
        now, (boot, uptime) = clock.now(), _uptime()
        jump = now - _expected(mark)
        if not (mark.doubted_since and mark.doubted_at) or now < mark.doubted_at - clock.TOLERANCE:
            mark.doubted_since = now
        elif now > mark.doubted_at + clock.TOLERANCE:  # Only the time that was watched counts, in any boot.
            mark.doubted_since += now - mark.doubted_at
        believed_at = mark.doubted_since + min(abs(jump) * _WAITING_SHARE, _LONGEST_WAIT)
        if accept or abs(jump) <= clock.TOLERANCE or now >= believed_at:
            mark, doubt = ClockMark(id=1, at=now, boot=boot, uptime=uptime), ""
        else:
            mark.doubted_at, doubt = now, _explanation(now, now - jump, believed_at)
        mark.save()
    clock.trusted = mark.at.timestamp()
    return doubt


def is_doubted() -> bool:
    """Like `check`, without noting anything."""
    mark = ClockMark.objects.first()
    return mark is not None and abs(clock.now() - _expected(mark)) > clock.TOLERANCE


def _expected(mark: ClockMark) -> datetime:
    boot, uptime = _uptime()
    return mark.at + timedelta(seconds=uptime - mark.uptime if boot and boot == mark.boot else 0)


def _explanation(now: datetime, expected: datetime, believed_at: datetime) -> str:
    says, due, until = (
        f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC" for moment in (now, expected, believed_at)
    )
    return (
        f"The database's clock says {says}, where about {due} was expected. It has jumped, or the host was "
        "off for that long. If it is right, run `agenthost prune --accept-clock`. Otherwise pruning goes on "
        f"when the clock is corrected, or has run on until {until}."
    )


def _uptime() -> tuple[str, float]:
    """The id of this boot, and the seconds since, which setting the clock does not change. Linux only."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return boot, float(Path("/proc/uptime").read_text().split()[0])
    except OSError:
        return "", 0
