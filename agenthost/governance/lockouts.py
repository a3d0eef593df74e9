"""Which accounts django-axes has locked, and for how long. Only the standalone service has its tables."""

from collections import Counter
from datetime import timedelta
from math import ceil

from django.conf import settings


def minutes_left(**which: object) -> dict[str, int]:
    """By name, of its longest lock. `which` narrows the failed logins, by `username` or `ip_address`."""
    return {name: minutes for (name, _), minutes in sorted(locks(**which).items(), key=lambda lock: lock[1])}


def locks(**which: object) -> dict[tuple[str, str], int]:
    """The minutes that are left, by name and address."""
    from axes.attempts import get_cool_off_threshold
    from axes.models import AccessAttempt

    forgotten_before = get_cool_off_threshold()
    attempts = AccessAttempt.objects.filter(attempt_time__gte=forgotten_before, **which)
    failures: Counter[tuple[str, str]] = Counter()
    left: dict[tuple[str, str], int] = {}
    # Each browser at an address has a row. A lock lasts until the row that fills its count is forgotten.
    for row in attempts.defer("get_data", "post_data").order_by("-attempt_time"):
        lock = row.username or "", row.ip_address
        failures[lock] += row.failures_since_start
        if failures[lock] >= settings.AXES_FAILURE_LIMIT:
            left.setdefault(lock, ceil((row.attempt_time - forgotten_before) / timedelta(minutes=1)))
    return left


def lift(name: str) -> None:
    """Forget an account's failed logins, from every address."""
    from axes.utils import reset

    reset(username=name)
