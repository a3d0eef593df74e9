"""What a tenant's agents used to be called, and moving one user's data to an agent's new name.

`Tenant.renames` lists each rename, oldest first. Only one at a time is unfinished.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sessions_app import codec
from sessions_app.conf import conf
from sessions_app.models import Action, Feedback, Memory, Session, Tenant, Turn
from sessions_app.scopes import Owner
from sessions_app.stores import memory, sessions, turns

_PAGE = 100
_CONTENT = {"sessions": "metadata", "memories": "entry"}


class Rename(NamedTuple):
    old: str
    new: str
    finished: bool


@dataclass
class Step:
    """What one transaction did for one user."""

    moved: Counter[str] = field(default_factory=Counter)
    # What stays under the old name, since the new one has its id or key, or since it was altered.
    left: Counter[str] = field(default_factory=Counter)
    # A running turn goes on writing under the old name, so nothing moves until it has ended.
    is_waiting: bool = False
    is_done: bool = False


def of(tenant: Tenant) -> list[Rename]:
    return [Rename(*one) for one in tenant.renames or ()]


def unfinished(tenant: Tenant) -> Rename | None:
    return next((one for one in of(tenant) if not one.finished), None)


def first_name(tenant: Tenant, agent: str) -> str:
    """A name that no rename changes, to derive ids and digests from."""
    for number, (old, new, _) in reversed(list(enumerate(tenant.renames or ()))):
        if agent == old:  # Another agent has taken the name, and must not get the first one's ids.
            return f"{agent} after rename {number}"
        agent = old if agent == new else agent
    return agent


def successor(tenant: Tenant, agent: str) -> str | None:
    """Today's name of the agent that gave up this one. None if none did, or a rename has taken it since."""
    current = agent
    for old, new, _ in tenant.renames or ():
        if new == agent or old in (agent, current):
            current = new
    return None if current == agent else current


def move(owner: Owner, old: str, new: str) -> Step:
    """Move a batch of the owner's data, with what a hold keeps. Needs the owner's lock."""
    if turns.unfinished(owner).filter(status=Turn.Status.IN_PROGRESS, session__agent=old).exists():
        return Step(is_waiting=True)
    step, size = Step(), conf().batch_size
    for kind, row, changed in _planned(owner, old, new):
        if changed is None:
            step.left[kind] += 1
            continue
        type(row).objects.of(owner).filter(id=row.id).update(agent=new, **changed)
        step.moved[kind] += 1
        if step.moved.total() == size:
            return step
    step.is_done = True
    for kind, model in (("actions", Action), ("ratings", Feedback)):
        rows = model.objects.of(owner).filter(agent=old)
        if batch := list(rows.values_list("id", flat=True)[:size]):
            step.moved[kind] = rows.filter(id__in=batch).update(agent=new)
        step.is_done &= len(batch) < size
    return step


def immovable(owner: Owner, old: str, new: str) -> Counter[str]:
    """What `move` would leave."""
    return Counter(kind for kind, _, changed in _planned(owner, old, new) if changed is None)


def _planned(
    owner: Owner, old: str, new: str
) -> Iterator[tuple[str, Session | Memory, dict[str, bytes | str] | None]]:
    """Each row with its other new values, or None if it has to stay."""
    for kind, model in (("sessions", Session), ("memories", Memory)):
        rows: Any = model.objects.of(owner).filter(agent=old).order_by("id")
        after = 0
        # Large values are read one at a time.
        while page := list(rows.filter(id__gt=after).defer(_CONTENT[kind])[:_PAGE]):
            after = page[-1].id
            while page:
                row = page.pop()
                try:
                    changed = (
                        _restamped(owner, row, new) if isinstance(row, Session) else _rekeyed(owner, row, new)
                    )
                except codec.Tampered:  # A new stamp or digest would vouch for it.
                    changed = None
                yield kind, row, changed


def _restamped(owner: Owner, row: Session, new: str) -> dict[str, bytes | str] | None:
    sessions.checked(owner, row)
    if not row.deleted_at and sessions.visible(owner).filter(agent=new, kind=row.kind, key=row.key).exists():
        return None
    row.agent = new
    return {"stamp": codec.encode(owner, row.place("stamp"), b"")}


def _rekeyed(owner: Owner, row: Memory, new: str) -> dict[str, bytes | str] | None:
    digest = memory.key_digest(owner, new, memory.opened(owner, row)[0])
    taken = Memory.objects.of(owner).filter(agent=new, key_digest=digest, deleted_at=None)
    return None if not row.deleted_at and taken.exists() else {"key_digest": digest}
