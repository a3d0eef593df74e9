"""Erases a user, a session or a tenant.

One transaction shuts the data off and records an `Erasure`. Short ones then destroy it, each under
its owner's lock, so a kill loses nothing: the next prune carries on. A hold placed meanwhile pauses it.
`replay_of` is the receipt of an erasure that is being repeated after a restore. `later` is given the id of
one that proves long, and has to see to the rest.
"""

import re
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any

from django.db.models import Q, QuerySet
from django.utils.text import camel_case_to_spaces

from agenthost.governance import receipts
from agenthost.governance.errors import Refused, checked_reason, locked_user
from agenthost.models import Erasure
from agenthost.protocol.ids import new_id
from agenthost.runtime import commit, file_uses
from sessions_app import audit, clock
from sessions_app.models import (
    DEFAULT_TENANT,
    ApiKey,
    DailyUsage,
    EndUser,
    KeptSuspension,
    Session,
    Tenant,
    Webhook,
)
from sessions_app.scopes import Owner, across_users, transaction_of
from sessions_app.stores import decisions, deletion, file_storage, kept_suspensions, owners
from sessions_app.stores.decisions import Decider

Scope = Erasure.Scope
Later = Callable[[int], None] | None
# Yields between its transactions, and returns whether all is destroyed.
Steps = Generator[None, None, bool]
USERS_PER_BATCH = 50
# An erasure that takes more transactions than this is a long one.
STEPS_AT_ONCE = 20


def erase_user(
    owner: Owner,
    *,
    actor: str,
    reason: str,
    replay_of: str = "",
    later: Later = None,
    after_hold: bool = False,
    defer: bool = False,
) -> Erasure:
    """Erase all that is held on one person, and return the receipt.

    With `after_hold`, a hold does not refuse it: the data is shut off now, and destroyed at the release.
    With `defer`, the caller finishes the receipt.
    """
    reason = _without_user_id(checked_reason(reason), owner)
    with transaction_of(owner):
        user = locked_user(owner)
        waits = {"waits_for_hold": True} if user.held_since and after_hold else {}
        if not (held := user.held_since is not None and not waits):
            EndUser.objects.of(owner).update(erasing=True)
            commit.cancel_running(owner)
            decisions.close_all(owner, Decider.ERASURE)
        erasure = _open(
            Scope.USER, owner.tenant, actor, reason, replay_of, user.uid, waits, held=held, subject=owner.id
        )
        if erasure:
            _keep_suspension(erasure, user.suspended, owner.user_id)
    return _carry_out(erasure, defer=defer or bool(replay_of), later=later)


def erase_session(
    owner: Owner, session_id: int, *, actor: str, reason: str, replay_of: str = "", later: Later = None
) -> Erasure:
    """Erase one session with its turns, checkpoints and actions, and return the receipt."""
    reason = _without_user_id(checked_reason(reason), owner)
    with transaction_of(owner):
        held = (user := locked_user(owner)).held_since is not None
        if not (session := Session.objects.of(owner).filter(id=session_id).only("uid", "agent").first()):
            raise Refused(404, "not_found", "This user has no such session.")
        if not held:
            commit.cancel_running(owner, session_id=session_id)
            deletion.hide_session(owner, session_id, Decider.ERASURE)
            file_uses.after_hiding(user)
        erasure = _open(
            Scope.SESSION,
            owner.tenant,
            actor,
            reason,
            replay_of,
            session.uid,
            {"agent": session.agent},
            held=held,
            subject=owner.id,
            session=session_id,
        )
    return _carry_out(erasure, defer=bool(replay_of), later=later)


def erase_tenant(
    tenant: Tenant, *, actor: str, reason: str, replay_of: str = "", later: Later = None
) -> Erasure:
    """Erase a tenant with its users, keys and usage. `default` is emptied, and keeps its policy."""
    reason = checked_reason(reason)
    with across_users(write=True):
        held = EndUser.objects.filter(tenant=tenant, held_since__isnull=False).exists()
        if not held and not Tenant.objects.filter(id=tenant.id).update(erasing=True):
            raise Refused(404, "not_found", "This tenant has already been erased.")
        erasure = _open(Scope.TENANT, tenant.name, actor, reason, replay_of, "", held=held)
        if erasure:
            _keep_suspension(erasure, tenant.suspended)
    if not held:
        commit.cancel_in_tenant(tenant.id)
    return _carry_out(erasure, defer=bool(replay_of), later=later)


def owed() -> QuerySet[Erasure]:
    return Erasure.objects.filter(finished_at=None, destroyed_at=None).order_by("id")


def resume(*, defer: bool = False, **which: Any) -> None:
    """Carry on with erasures that were cut off or held up. With `defer`, the caller finishes receipts."""
    for erasure in owed().filter(**which):
        _carry_out(erasure, defer=defer)


def _without_user_id(reason: str, owner: Owner) -> str:
    """An erasure's own reason is the one that stays in the log."""
    user_id = rf"(?<![^\W_]){re.escape(owner.user_id)}(?![^\W_])"
    return re.sub(user_id, "[user]", reason, flags=re.IGNORECASE) if owner.user_id else reason


def _open(
    scope: str,
    tenant: str,
    actor: str,
    reason: str,
    replay_of: str,
    uid: str,
    details: Mapping[str, Any] | None = None,
    *,
    held: bool,
    **ids: Any,
) -> Erasure | None:
    """The unfinished erasure of this thing, made if need be. None, with an audit entry, if it is held."""
    if held:
        about = {"scope": scope, **ids, **(details or {})}
        audit.record("erase.refused", actor=actor, tenant=tenant, reason=reason, **about)
        return None
    if earlier := owed().filter(scope=scope, tenant=tenant, **ids).first():
        return earlier
    is_new = replay_of and not Erasure.objects.filter(public_id=replay_of).exists()
    public_id = replay_of if is_new else new_id("era")
    about = {"erasure": public_id, **ids, **({"uid": uid} if uid else {}), **(details or {})}
    entry = audit.record(f"erase.{scope}", actor=actor, tenant=tenant, reason=reason, **about)
    return Erasure.objects.create(
        public_id=public_id, scope=scope, tenant=tenant, actor=entry.actor, audit_entry=entry.id, **ids
    )


def _carry_out(erasure: Erasure | None, *, defer: bool, later: Later = None) -> Erasure:
    # Raised only now, so that the refusal's audit entry has been committed.
    if erasure is None:
        raise Refused(409, "legal_hold", "A legal hold blocks this erasure. Release the hold first.")
    for done, _ in enumerate(_steps(erasure, defer), 1):
        if later and done >= STEPS_AT_ONCE:
            later(erasure.id)
            break
    erasure.refresh_from_db()
    return erasure


def _steps(erasure: Erasure, defer: bool) -> Iterator[None]:
    is_done = yield from (_destroy_tenant if erasure.scope == Scope.TENANT else _destroy_subject)(erasure)
    whose = {"subject": erasure.subject} if erasure.subject else {}
    if is_done and file_storage.remove_unused(**whose):
        Erasure.objects.filter(id=erasure.id, destroyed_at=None).update(destroyed_at=clock.now())
        receipts.finish_soon(defer=defer)


def _destroy_subject(erasure: Erasure) -> Steps:
    with across_users():
        user = EndUser.objects.filter(id=erasure.subject or 0).select_related("tenant").first()
    return user is None or (yield from _destroy(erasure, user.as_owner()))


def _destroy(erasure: Erasure, owner: Owner) -> Steps:
    """Destroy the erasure's session, or else the whole owner. False if a hold stops it."""
    while True:
        with transaction_of(owner):
            user = owners.lock(owner)
            if user is None or user.held_since:
                return user is None
            if erasure.scope == Scope.TENANT:
                decisions.close_all(owner, Decider.ERASURE)
            deleted, more = deletion.destroy_batch(owner, erasure.session, with_actions=True)
            if not more and erasure.session is None:
                if erasure.scope == Scope.USER:  # They may have been suspended or released meanwhile.
                    _keep_suspension(erasure, user.suspended, owner.user_id)
                deleted.update(EndUser.objects.of(owner).delete()[1])
                audit.erase_reasons(Q(subject=owner.id), but=erasure.audit_entry)
            _count(erasure, deleted)
        if not more:
            return True
        yield
        deletion.pause_between_batches()


def _destroy_tenant(erasure: Erasure) -> Steps:
    tenants = Tenant.objects.filter(name=erasure.tenant, erasing=True)
    while True:
        with across_users():
            unheld = EndUser.objects.filter(tenant__in=tenants, held_since=None).select_related("tenant")
            page = [user.as_owner() for user in unheld[:USERS_PER_BATCH]]
        if not page:
            break
        for owner in page:
            yield from _destroy(erasure, owner)
            yield
        deletion.pause_between_batches()
    with across_users(write=True):
        tenant = tenants.select_for_update().first()
        if tenant is None or EndUser.objects.filter(tenant=tenant).exists():
            return tenant is None
        rest: list[QuerySet[Any]] = [
            model.objects.filter(tenant=tenant) for model in (ApiKey, DailyUsage, Webhook)
        ]
        for rows in rest if tenant.name == DEFAULT_TENANT else [*rest, tenants]:
            _count(erasure, rows.delete()[1])
        tenants.update(erasing=False)
        KeptSuspension.objects.filter(tenant=tenant.name).delete()
        _keep_suspension(erasure, tenant.suspended)
        audit.erase_reasons(Q(tenant=tenant.name), but=erasure.audit_entry)
    return True


def _keep_suspension(erasure: Erasure, suspended: bool, user_id: str | None = None) -> None:
    """Or asking to be erased would be a way out of one."""
    Erasure.objects.filter(id=erasure.id).update(kept_suspension=suspended)
    if suspended:
        kept_suspensions.keep(erasure.public_id, erasure.tenant, user_id)
    else:
        kept_suspensions.of(erasure.tenant, user_id).delete()


def _count(erasure: Erasure, by_model: Mapping[str, int]) -> None:
    """Add to the receipt, in the transaction that deleted the rows, so that a kill cannot skew it."""
    row = Erasure.objects.select_for_update().get(id=erasure.id)
    row.deleted = Counter(row.deleted) + Counter({_kind(label): count for label, count in by_model.items()})
    row.save(update_fields=["deleted"])


def _kind(model_label: str) -> str:
    """`sessions_app.EndUser` as `end_user`."""
    return camel_case_to_spaces(model_label.partition(".")[2]).replace(" ", "_")
