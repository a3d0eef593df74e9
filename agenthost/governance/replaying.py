"""Repeats one fact of the ledger on a restored database. Repeating it twice changes nothing.

Row ids are used again after a restore, so a row counts only if its random id matches too.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.contrib.auth import get_user_model

from agenthost.governance import (
    erased_users,
    erasure,
    file_expiry,
    holds,
    operators,
    policy,
    prices,
    renaming,
    roles,
    webhooks,
)
from agenthost.governance.errors import Refused
from agenthost.models import Erasure
from agenthost.resources import deleting
from sessions_app.ledger.outbox import REPLAYER, Fact
from sessions_app.models import ApiKey, EndUser, Item, Price, Session, StoredFile, Tenant, Turn, Webhook
from sessions_app.scopes import across_users, transaction_of
from sessions_app.stores import approvals, decisions, deletion, feedback, keys, owners, turns
from sessions_app.stores.decisions import Decider, Status, Verdict

BY: dict[str, Any] = {"actor": REPLAYER, "reason": "Repeated from the ledger after a restore."}


class Missing(Exception):
    """The fact would restrict someone whom the backup does not know."""


def _same_row(fact: Fact) -> dict[str, Any]:
    """An entry of 1.0.0 has no random id, and its row at least has to be older."""
    return {"uid": fact.details["uid"]} if "uid" in fact.details else {"created_at__lte": fact.at}


def _user(fact: Fact, **which: Any) -> EndUser | None:
    with across_users():
        return EndUser.objects.filter(id=fact.subject or 0, **which).select_related("tenant").first()


def _decide(status: str, fact: Fact) -> None:
    """It also ends a reviewer's decision that the backup has as unused, since that may have been used."""
    if user := _user(fact):
        with transaction_of(owner := user.as_owner()):
            owners.lock(owner)
            this = approvals.unsettled(owner).filter(public_id=fact.details["approval"])
            decider = Decider.RESTORE if status == Status.UNKNOWN else fact.details.get("decider", "")
            for row in this.filter(decided_at=None).select_related("session"):
                verdict = Verdict(row, status, decider, fact.details.get("reviewer", ""))
                decisions.decide(owner, [verdict], actor=REPLAYER, at=fact.at)
            this.update(unused=False, due_at=None, asker=b"")


def _restrict(action: Callable[..., object], fact: Fact, *, must_apply: bool = False) -> None:
    if user := _user(fact, **_same_row(fact)):
        action(user.as_owner(), **BY)
    elif must_apply:
        raise Missing


def _place_hold(fact: Fact) -> None:
    hold = holds.stated(fact.details, fact.mac, fact.at, **BY)
    _restrict(partial(holds.place, replay_of=hold), fact, must_apply=True)


def _release_hold(fact: Fact) -> None:
    _restrict(partial(holds.release, hold=fact.details.get("hold", holds.ALL)), fact)


def _unsuspend(fact: Fact) -> None:
    if "erasure" not in fact.details:
        _restrict(partial(policy.suspend_user, suspended=False), fact)
    elif kept := Erasure.objects.filter(public_id=fact.details["erasure"]).first():
        erased_users.lift(kept, **BY)


def _erase_user(fact: Fact) -> None:
    waits = "waits_for_hold" in fact.details
    _restrict(partial(erasure.erase_user, replay_of=fact.details["erasure"], after_hold=waits), fact)


def _erase_session(fact: Fact) -> None:
    with across_users():
        rows = Session.objects.filter(id=fact.details["session"], **_same_row(fact))
        session = rows.select_related("end_user__tenant").first()
    if session:
        erasure.erase_session(owners.of_row(session), session.id, replay_of=fact.details["erasure"], **BY)


def _erase_tenant(fact: Fact) -> None:
    if (tenant := Tenant.objects.filter(name=fact.tenant).first()) is None:
        return
    with across_users():
        users = EndUser.objects.filter(tenant=tenant).select_related("tenant")
        is_in_use = users.filter(created_at__gt=fact.at).exists()
        earlier = list(users.filter(created_at__lte=fact.at)) if is_in_use else []
    if not is_in_use:
        erasure.erase_tenant(tenant, replay_of=fact.details["erasure"], **BY)
        return
    # The restored database has served while its ledger was down. Those who came since were not meant.
    for user in earlier:
        erasure.erase_user(user.as_owner(), replay_of=fact.details["erasure"], **BY)
    for key in tenant.keys.filter(created_at__lte=fact.at):
        keys.revoke(key, actor=REPLAYER)


def _delete(fact: Fact) -> None:
    if (found := _user(fact)) is None:
        return
    with transaction_of(owner := found.as_owner()):
        hidden = _hide(owners.lock(owner) or found, fact)
    if hidden:
        deletion.purge_session(owner, hidden.id)
    file_expiry.purge(owner)


def _hide(user: EndUser, fact: Fact) -> Session | None:
    owner, details = user.as_owner(), fact.details
    if fact.action == "delete.session":
        rows = Session.objects.of(owner).filter(
            id=details["session"], uid=details["session_uid"], deleted_at=None
        )
        return deleting.session(user, session, actor=REPLAYER) if (session := rows.first()) else None
    if fact.action == "delete.file":
        for file_id in list(
            StoredFile.objects.of(owner).filter(deleted_at=None).values_list("public_id", flat=True)
        ):
            if deleting.file_uid(file_id) == details["file_uid"]:
                deleting.file(user, file_id, actor=REPLAYER)
        return None
    turn: Turn | None = turns.by_id(owner, details["turn"])
    if turn is None or turn.deleted_at or deleting.uid_of(turn) != details["turn_uid"]:
        return None
    if fact.action == "delete.response":
        return deleting.response(user, turn, actor=REPLAYER)
    if fact.action == "delete.feedback":
        # The restored database may have served meanwhile, and got a newer rating.
        if feedback.current(owner).filter(turn_id=turn.id, created_at__lte=fact.at).exists():
            deleting.rating(user, turn, actor=REPLAYER)
        return None
    # Not by row id: a turn that was running in the backup gets its output rows anew.
    for item in Item.objects.of(owner).filter(turn_id=turn.id, deleted=False):
        if deleting.item_uid(item) == details["item_uid"]:
            deleting.item(user, turn, item, actor=REPLAYER)
    return None


def _revoke_key(fact: Fact) -> None:
    for key in ApiKey.objects.filter(prefix=fact.details["key"]):
        keys.revoke(key, actor=REPLAYER)


def _add_webhook(fact: Fact) -> None:
    """The ledger has neither its URL nor its secret, so the operator can only be told."""
    about = f"{fact.details['webhook']} at {fact.details['origin']}"
    raise Refused(409, "webhook_lost", f"If you still want the webhook {about}, add it again.")


def _remove_webhook(fact: Fact) -> None:
    for webhook in Webhook.objects.filter(public_id=fact.details["webhook"]):
        webhooks.remove(webhook, **BY)


def _change_role(fact: Fact) -> None:
    accounts = get_user_model()
    account = accounts._default_manager.filter(**{accounts.USERNAME_FIELD: fact.details["account"]}).first()
    tenant = Tenant.objects.filter(name=fact.tenant).first()
    if account is None or (fact.tenant and tenant is None):
        return
    if fact.action == "role.grant":  # It may have replaced a higher role.
        roles.grant(account, fact.details["role"], tenant, actor=REPLAYER)
    elif grant := roles.replaced_by(fact.details["role"]).filter(account=account, tenant=tenant).first():
        roles.revoke(grant, actor=REPLAYER)


def _change_policy(fact: Fact) -> None:
    values = {name: new for name, (_, new) in fact.details["changes"].items()}
    policy.change(policy.create_tenant(fact.tenant, actor=REPLAYER), values, **BY)


def _rename_agent(fact: Fact) -> None:
    if tenant := Tenant.objects.filter(name=fact.tenant).first():
        renaming.carry_on(tenant.id)  # The backup may have been made in the middle of another.
        renaming.begin(tenant, fact.details["old"], fact.details["new"], **BY)
        renaming.carry_on(tenant.id)


def _set_price(fact: Fact) -> None:
    prices.set_price(policy.create_tenant(fact.tenant, actor=REPLAYER), **fact.details, **BY)


def _remove_price(fact: Fact) -> None:
    same = {"tenant__name": fact.tenant, "agent": fact.details["agent"], "since": fact.details["since"]}
    for row in Price.objects.filter(**same):
        prices.remove(row.tenant, row.agent, row.since, **BY)


REPLAYS: dict[str, Callable[[Fact], None]] = {
    "approval.approved": partial(_decide, Status.APPROVED),
    "approval.denied": partial(_decide, Status.DENIED),
    "approval.superseded": partial(_decide, Status.DENIED),
    "approval.expired": partial(_decide, Status.EXPIRED),
    "approval.used": partial(_decide, Status.UNKNOWN),
    "approval.not_run": partial(_decide, Status.UNKNOWN),
    "approval.answered": partial(_decide, Status.ANSWERED),
    "approval.abandoned": partial(_decide, Status.UNKNOWN),
    "approval.unknown": partial(_decide, Status.UNKNOWN),
    "delete.session": _delete,
    "delete.response": _delete,
    "delete.item": _delete,
    "delete.feedback": _delete,
    "delete.file": _delete,
    "erase.user": _erase_user,
    "erase.session": _erase_session,
    "erase.tenant": _erase_tenant,
    "hold.place": _place_hold,
    "hold.release": _release_hold,
    "user.suspend": partial(_restrict, partial(policy.suspend_user, suspended=True), must_apply=True),
    "user.unsuspend": _unsuspend,
    "key.revoke": _revoke_key,
    "webhook.add": _add_webhook,
    "webhook.remove": _remove_webhook,
    "role.grant": _change_role,
    "role.revoke": _change_role,
    "operator.delete": operators.replay_deletion,
    "operator.reset": operators.replay_reset,
    "policy.change": _change_policy,
    "agent.rename": _rename_agent,
    "price.set": _set_price,
    "price.remove": _remove_price,
}
