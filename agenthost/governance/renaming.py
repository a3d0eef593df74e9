"""Gives an agent's data another name.

One transaction notes the rename in the tenant's row. From then on no turn starts under the old name, and a
turn under the new one first moves its own user's data. Short transactions move everyone else's, so a kill
loses nothing: the same request, or the next prune, carries on.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from agenthost.agents import registry
from agenthost.governance import agent_names, usage_renames
from agenthost.governance.errors import Refused, checked_agent, checked_reason
from agenthost.runtime import leases
from sessions_app import audit
from sessions_app.conf import conf
from sessions_app.models import Action, DailyUsage, EndUser, Feedback, Memory, Price, Session, Tenant
from sessions_app.scopes import Owner, across_users, transaction_of
from sessions_app.stores import deletion, owners, renames
from sessions_app.stores.renames import Rename

# Every turn reads the tenant's row, which lists them.
MAX_RENAMES = 200
# How long a web request works on a rename before it leaves the rest to a task.
SECONDS_AT_ONCE = 5
POLL_SECONDS = 0.2


@dataclass
class Progress:
    """What one call did in one tenant."""

    tenant: Tenant
    moved: Counter[str] = field(default_factory=Counter)
    left: Counter[str] = field(default_factory=Counter)
    finished: bool = False


def rename(
    old: str,
    new: str,
    *,
    tenant: Tenant | None = None,
    skip_clashes: bool = False,
    not_deployed: bool = False,
    actor: str,
    reason: str = "",
    later: Callable[[int], None] | None = None,
) -> list[Progress]:
    """In one tenant, or in all that know the agent. `later` gets the id of each that takes too long."""
    reason = checked_reason(reason, required=False)
    if checked_agent(old) == checked_agent(new, "to"):
        raise Refused(400, "invalid_value", "The new name is the same as the old one.", param="to")
    tenants = Tenant.objects.filter(erasing=False, **({"id": tenant.id} if tenant else {})).order_by("id")
    # The others' audit logs must not name an agent that may be hidden from them.
    concerned = [one for one in tenants if _knows(one, old, new)]
    if not concerned:
        raise Refused(404, "not_found", f"Nothing is stored under the agent {old!r}. Check its name.")
    if not not_deployed:  # A new name that is nearly a deployed agent's is probably a slip.
        agent_names.refuse_slip(new, agent_names.open_to_all() - {old}, "to")
    _refuse_wider_access(old, new, tenant)
    for one in concerned:
        if not _is_under_way(one, old, new) and not skip_clashes:
            _refuse_clashes(one, old, new)
    for one in concerned:
        begin(one, old, new, actor=actor, reason=reason)
    for one in set(tenants) - set(concerned):
        _close_name(one, old, new)
    deadline = time.monotonic() + SECONDS_AT_ONCE if later else None
    results = [carry_on(one.id, until=deadline) for one in concerned]
    for progress in results:
        if later and not progress.finished:
            later(progress.tenant.id)
    return results


def begin(tenant: Tenant, old: str, new: str, *, actor: str, reason: str) -> None:
    with across_users(write=True):
        row = Tenant.objects.select_for_update(no_key=True).filter(id=tenant.id).first()
        if row is None or _is_under_way(row, old, new):
            return
        known, this = renames.of(row), Rename(old, new, finished=False)
        if (repeated := _repeated(row, old, new)) is None:
            known.append(this)
        else:  # For what was left, or has been stored under the old name since.
            known[repeated] = this
        row.renames = known
        # The old name stays until the end, for the turns that still have it.
        row.agents = row.agents and _with(row.agents, old, new)
        row.suspended_agents = _with(row.suspended_agents, old, new)
        row.save(update_fields=["renames", "agents", "suspended_agents"])
        audit.record("agent.rename", actor=actor, tenant=row.name, reason=reason, old=old, new=new)


def _close_name(tenant: Tenant, old: str, new: str) -> None:
    """Or a tenant that first uses the agent before the new code is live would store under the old name."""
    with across_users(write=True):
        row = Tenant.objects.select_for_update(no_key=True).filter(id=tenant.id).first()
        # Where the new name has data, its ids and digests must stay as they are.
        if row and len(known := renames.of(row)) < MAX_RENAMES and not _has_data(row, new):
            row.renames = [*known, Rename(old, new, finished=True)]
            row.save(update_fields=["renames"])


def owed() -> list[int]:
    """The ids of the tenants that have an unfinished rename."""
    rows = Tenant.objects.filter(renames__isnull=False).only("renames")
    return [tenant.id for tenant in rows if renames.unfinished(tenant)]


def carry_on(tenant_id: int, *, until: float | None = None, waits: bool = True) -> Progress:
    """Finish the tenant's rename, unless the monotonic clock passes `until`. It `waits` for running turns."""
    progress = Progress(Tenant.objects.filter(id=tenant_id).first() or Tenant(id=tenant_id))
    if moving := renames.unfinished(progress.tenant):
        for is_waiting in _steps(progress, moving):
            if (is_waiting and not waits) or (until is not None and time.monotonic() >= until):
                return progress
            time.sleep(POLL_SECONDS) if is_waiting else deletion.pause_between_batches()
        _finish(tenant_id, moving, progress.left)
    progress.finished = True
    return progress


def in_words(counts: Counter[str]) -> str:
    singular = {"sessions": "session", "memories": "memory", "actions": "action", "ratings": "rating"}
    return ", ".join(f"{n:,} {singular[kind] if n == 1 else kind}" for kind, n in (+counts).items())


def gaining(old: str, new: str, tenant: Tenant | None = None) -> list[str]:
    """The names of the tenants whose list of agents has the old name, and would get the new one."""
    listing = Tenant.objects.filter(
        erasing=False, agents__isnull=False, **({"id": tenant.id} if tenant else {})
    )
    return [one.name for one in listing.order_by("name") if one.allows(old) and not one.allows(new)]


def _refuse_wider_access(old: str, new: str, tenant: Tenant | None) -> None:
    """A list follows a rename only if the new name is nothing but the same agent's."""
    if not (names := gaining(old, new, tenant)):
        return
    # Other tenants keep the old name, and one tenant must not learn which agents the others have.
    if tenant:
        why = f"{new!r} may be another agent elsewhere"
    elif _is_taken(old, new):
        why = f"{new!r} is an agent already"
    else:
        return
    message = (
        f"Nothing was renamed. {why}, and these tenants may use {old!r} but not that one: "
        f"{', '.join(names)}. In each one's policy, first add {new!r} to its agents, or take {old!r} out."
    )
    raise Refused(409, "rename_widens_access", message, param="to")


def _is_taken(old: str, new: str) -> bool:
    # Where this same rename was cut off, the new name is of its own making.
    others = (
        one for one in Tenant.objects.all() if renames.unfinished(one) != Rename(old, new, finished=False)
    )
    return {old, new} <= registry.agents.keys() or any(_has_agent(one, new) for one in others)


def _knows(tenant: Tenant, old: str, new: str) -> bool:
    return _repeated(tenant, old, new) is not None or _has_agent(tenant, old)


def _has_agent(tenant: Tenant, agent: str) -> bool:
    return agent in [*(tenant.agents or ()), *tenant.suspended_agents] or _has_data(tenant, agent)


def _has_data(tenant: Tenant, agent: str) -> bool:
    with across_users():
        tables: Iterator[Any] = (
            model.objects.filter(tenant=tenant) for model in (DailyUsage, Price, Session, Action)
        )
        memories = Memory.objects.filter(end_user__tenant=tenant)
        return any(rows.filter(agent=agent).exists() for rows in (*tables, memories))


def _repeated(tenant: Tenant, old: str, new: str) -> int | None:
    """Its place in the tenant's list, if this same rename is the last that concerned the old name."""
    concerning = [(at, one) for at, one in enumerate(renames.of(tenant)) if {old, new} & {one.old, one.new}]
    return next((at for at, one in concerning[-1:] if (one.old, one.new) == (old, new)), None)


def _is_under_way(tenant: Tenant, old: str, new: str) -> bool:
    """Refuses if the tenant can take no further rename now."""
    moving = renames.unfinished(tenant)
    if moving and (moving.old, moving.new) != (old, new):
        message = f"In {tenant}, the rename of {moving.old!r} to {moving.new!r} has to finish first."
        raise Refused(409, "rename_in_progress", message)
    if len(tenant.renames or ()) >= MAX_RENAMES and _repeated(tenant, old, new) is None:
        raise Refused(400, "invalid_value", f"{tenant} has had all of the {MAX_RENAMES} renames that it may.")
    return moving is not None


def _refuse_clashes(tenant: Tenant, old: str, new: str) -> None:
    clashes: Counter[str] = Counter()
    for owner in _owners(tenant, new):
        with transaction_of(owner):
            clashes += renames.immovable(owner, old, new)
    if clashes:
        message = (
            f"Nothing was renamed. In {tenant}, {old!r} has {in_words(clashes)} whose id or key the same "
            f"user also has under {new!r}. Choose another name, or skip the clashes to move all the rest."
        )
        raise Refused(409, "rename_clash", message, param="skip_clashes")


def _owners(tenant: Tenant, agent: str) -> Iterator[Owner]:
    """Those who have data under this name. It holds no transaction between pages."""
    after = 0
    while True:
        with across_users():
            users = EndUser.objects.filter(tenant=tenant, erasing=False, id__gt=after).order_by("id")
            if not (ids := list(users.values_list("id", flat=True)[: conf().batch_size])):
                return
            having: set[int] = set()
            for model in (Session, Memory, Action, Feedback):
                rows = model.objects.filter(end_user_id__in=ids, agent=agent)
                having.update(rows.values_list("end_user_id", flat=True).distinct())
            page = [user.as_owner() for user in users.filter(id__in=having).select_related("tenant")]
        yield from page
        after = ids[-1]


def _steps(progress: Progress, moving: Rename) -> Iterator[bool]:
    """Yields after each transaction, and True when only running turns are in the way."""
    reaper = leases.Reaper()
    while True:  # Until a round finds nothing: a turn may have been admitted just as the rename began.
        before, waiting, progress.left = progress.moved.total(), set(), Counter()
        for owner in _owners(progress.tenant, moving.old):
            while not (step := _move(owner, moving)).is_waiting:
                progress.moved += step.moved
                yield False
                if step.is_done:
                    progress.left += step.left
                    break
            else:
                waiting.add(owner.id)
        # With no host running, nobody else would end the turns of a dead one.
        for owner, turn_id, _ in reaper.overdue() if waiting else ():
            if owner.id in waiting:
                with transaction_of(owner):
                    leases.reap(owner, turn_id)
        if progress.moved.total() == before:
            if not waiting:
                break
            yield True
    for _ in usage_renames.move(progress.tenant.id, moving.old, moving.new):
        yield False


def _move(owner: Owner, moving: Rename) -> renames.Step:
    with transaction_of(owner):
        user = owners.lock(owner)
        # Another process may have finished it, and a rename back may have begun.
        is_due = user and not user.erasing and renames.unfinished(user.tenant) == moving
        return renames.move(owner, moving.old, moving.new) if is_due else renames.Step(is_done=True)


def _finish(tenant_id: int, moving: Rename, left: Counter[str]) -> None:
    old, new, _ = moving
    with across_users(write=True):
        row = Tenant.objects.select_for_update(no_key=True).filter(id=tenant_id).first()
        if row is None or renames.unfinished(row) != moving:
            return
        row.renames = [one._replace(finished=True) for one in renames.of(row)]
        row.agents = row.agents and _with(row.agents, old, new, keeps_old=False)
        row.suspended_agents = _with(row.suspended_agents, old, new, keeps_old=False)
        row.save(update_fields=["renames", "agents", "suspended_agents"])
        audit.record("rename.finish", actor=audit.SYSTEM, tenant=row.name, old=old, new=new, left=dict(left))


def _with(names: list[str], old: str, new: str, *, keeps_old: bool = True) -> list[str]:
    return sorted({*names, new} - (set() if keeps_old else {old})) if old in names else names
