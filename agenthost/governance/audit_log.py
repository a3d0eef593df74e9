"""Reading the audit log: checking its chain, and exporting it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from django.db.models import Q, QuerySet

from agenthost.governance import spreadsheets
from agenthost.governance.days import checked_day
from agenthost.governance.errors import Refused
from agenthost.protocol.wire import encode, on_one_line
from sessions_app import audit, clock, keyring
from sessions_app.conf import conf
from sessions_app.models import AuditEntry

FORMATS = ("jsonl", "csv")
_NUMBERS_AT_ONCE = 50_000
_HEAD = re.compile(r"([0-9]{1,18}):([0-9a-f]{72})")
COLUMNS = (
    "id",
    "at",
    "action",
    "actor",
    "tenant",
    "subject",
    "details",
    "reason",
    "reason_digest",
    "mac",
)

# What the host or a person turned down. Every other entry tells of something that was done.
_REFUSED = Q(action__in=("erase.refused", "identity.refused", "approval.denied"))
STATUSES = {"done": ~_REFUSED, "refused": _REFUSED}


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """`entries` and `head` tell how far the chain is sound. `problem` is empty if that is all the way."""

    entries: int
    head: str
    problem: str
    # The first and last number of each run of entries that a restore lost.
    gaps: list[tuple[int, int]]


def verify(head: str = "") -> Verdict:
    """Check the whole chain, and that it still holds `head`, which an earlier check gave."""
    earlier = _HEAD.fullmatch(head)
    if head and not earlier:
        message = "A head is a number, a colon and a MAC, as an earlier verification gave it."
        raise Refused(400, "invalid_value", message, param="head")
    known = {int(earlier[1]): earlier[2]} if earlier else {}
    keys, gaps = keyring.load(), []
    number, mac, problem = 0, "", ""
    for entry, erased in _with_erasures(_pages(AuditEntry.objects.all())):
        if problem := _problem(keys, entry, number, mac, known, erased):
            break
        gaps += [(number + 1, entry.id - 1)] if entry.action == audit.GAP else []
        number, mac = entry.id, entry.mac
    if not problem and (reached := max(known, default=0)) > number:
        problem = f"Entry {number + 1} is missing: the log was cut off, and once reached entry {reached}."
    lost = sum(last + 1 - first for first, last in gaps)
    return Verdict(
        gaps=gaps, entries=number - lost, head=f"{number}:{mac}" if number else "", problem=problem
    )


def by_actor(name: str) -> Q:
    """As the log names them, or by the bare name of an account, a system user or a key's prefix."""
    if ":" in name or name in (audit.SYSTEM, audit.END_USER):
        return Q(actor=name)  # Its index then gives the order too.
    return Q(actor__in=[name, *(f"{kind}:{name}" for kind in ("operator", "command", "key"))])


def matching(*, first: Any = None, last: Any = None, status: str | None = None, **wanted: str | None) -> Q:
    """For the UTC days from `first` to `last`, a `status`, and an `action`, `actor` or `agent`."""
    first, last = checked_day("from", first), checked_day("to", last)
    if first and last and first > last:
        raise Refused(400, "invalid_value", "'from' must not be after 'to'.", param="from")
    condition = Q(at__gte=clock.start_of(first)) if first else Q()
    if last and last < date.max:
        condition &= Q(at__lt=clock.start_of(last + timedelta(1)))
    for name, value in wanted.items():
        if value and not value.isprintable():
            raise Refused(400, "invalid_value", f"'{name}' holds a control character.", param=name)
        if value:
            condition &= by_actor(value) if name == "actor" else Q((name, value))
    return condition & STATUSES[status] if status else condition


def export(
    entries: QuerySet[AuditEntry], format: str = "jsonl", *, actor: str, tenant: str = ""
) -> Iterator[bytes]:
    """Audit this export, and return the chunks of a file of `entries` up to that one, oldest first."""
    own = audit.record("audit.export", actor=actor, tenant=tenant, format=format)
    return (_csv if format == "csv" else json_lines)(entries.filter(id__lte=own.id))


def as_dict(entry: AuditEntry) -> dict[str, Any]:
    """`reason` is None once it has been erased."""
    reason = bytes(entry.reason).decode(errors="replace")
    columns = {name: getattr(entry, name) for name in COLUMNS}
    return columns | {"reason": None if entry.reason_digest and not reason else reason}


def json_lines(
    entries: QuerySet[AuditEntry], record: Callable[[AuditEntry], Any] = as_dict
) -> Iterator[bytes]:
    for page in _pages(entries):
        yield b"".join(on_one_line(encode(record(entry))) + b"\n" for entry in page)


def _problem(
    keys: keyring.Keys,
    entry: AuditEntry,
    previous: int,
    previous_mac: str,
    known: dict[int, str],
    erased: bool,
) -> str:
    if (entry.details.get("first") if entry.action == audit.GAP else entry.id) != previous + 1:
        return f"Entry {previous + 1} is missing."
    if not audit.follows(keys, entry, previous_mac) or not _reason_is_sound(entry, erased):
        return f"Entry {entry.id} was altered."
    if known.get(entry.id, entry.mac) != entry.mac:
        return f"Entry {entry.id} is not the head that was given: the log was cut off and written anew."
    return ""


def _reason_is_sound(entry: AuditEntry, erased: bool) -> bool:
    if entry.reason:
        return audit.reason_digest(entry) == entry.reason_digest
    # Only an erasure, which is in the chain itself, may have emptied it.
    return not entry.reason_digest or erased


def _with_erasures(pages: Iterator[list[AuditEntry]]) -> Iterator[tuple[AuditEntry, bool]]:
    """Each entry, and whether its subject or its tenant has been erased."""
    for page in pages:
        emptied = [entry for entry in page if entry.reason_digest and not entry.reason]
        users = AuditEntry.objects.filter(action="erase.user", subject__in={one.subject for one in emptied})
        tenants = AuditEntry.objects.filter(action="erase.tenant", tenant__in={one.tenant for one in emptied})
        erased = {*users.values_list("subject", flat=True), *tenants.values_list("tenant", flat=True)}
        yield from ((entry, entry.subject in erased or entry.tenant in erased) for entry in page)


def _pages(entries: QuerySet[AuditEntry]) -> Iterator[list[AuditEntry]]:
    """A filter's index is by time, so each query sorts all that match. It therefore takes many numbers."""
    rest = numbers = entries.order_by("id").values_list("id", flat=True)
    size = conf().batch_size
    while ids := list(rest[:_NUMBERS_AT_ONCE]):
        for start in range(0, len(ids), size):
            yield list(AuditEntry.objects.filter(id__in=ids[start : start + size]).order_by("id"))
        rest = numbers.filter(id__gt=ids[-1])


def _csv(entries: QuerySet[AuditEntry]) -> Iterator[bytes]:
    # Without the byte-order mark, Excel takes UTF-8 for the local code page.
    yield ",".join(COLUMNS).encode("utf-8-sig") + b"\r\n"
    for page in _pages(entries):
        yield spreadsheets.lines(as_dict(entry).values() for entry in page)
