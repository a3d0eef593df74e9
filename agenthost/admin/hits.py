"""What has a given id, among an operator's rows. Each function takes the most hits that are wanted."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.db.models import OuterRef, Q, Subquery

from agenthost.admin import audit_entries, links, names
from agenthost.admin.access import Operator
from agenthost.admin.filters import narrow
from agenthost.governance import holds
from agenthost.models import Erasure
from sessions_app.models import (
    ApiKey,
    Approval,
    Delivery,
    EndUser,
    Item,
    Session,
    StoredFile,
    Tenant,
    Turn,
    Webhook,
)
from sessions_app.stores import kept_suspensions, keys

# A client chooses its items' ids. Those of other things that are often looked for in vain are left out.
_ITEM_ID = re.compile(r"(?!(resp|conv|hold|era|ahk)_)[a-z]{2,8}_[\w-]{16,}")


@dataclass(frozen=True)
class Hit:
    kind: str
    title: str
    where: str
    link: str
    # False if the term is only the start of an id or a name.
    is_whole: bool = True


def whole_ids(operator: Operator, term: str, most: int) -> list[Hit]:
    return [hit for find in _FINDERS for hit in find(operator, term, most)]


def items(operator: Operator, term: str, most: int) -> list[Hit]:
    """The last resort. It asks each user's part of an index, since one of its own would slow every turn."""
    if not _ITEM_ID.fullmatch(term):
        return []
    # A replayed history repeats an id, and the first is the original.
    theirs = Item.objects.filter(end_user=OuterRef("id"), public_id=term).order_by("id").values("turn_id")
    users: Any = operator.within(EndUser.objects.annotate(turn=Subquery(theirs[:1])))
    turn_ids = list(users.filter(turn__isnull=False).values_list("turn", flat=True)[:most])
    return list(_in_turns(operator, "Item", term, Q(id__in=turn_ids), most))


def people(operator: Operator, term: str, most: int) -> list[Hit]:
    own = operator.within(EndUser.objects.all())
    named = narrow(own, names.matching(term, "istartswith")).order_by("user_id")
    # Whole names come first, since more than a page of others may start with one.
    groups = [named.filter(names.matching(term)), named]
    exact, others = (list(group.select_related("tenant")[:most]) for group in groups)
    users = list(dict.fromkeys([*exact, *_starting_with(operator, term, most), *others]))[:most]
    names.show(users)
    return [
        Hit("End user", str(user), user.tenant.name, links.url(user), term in (str(user), user.user_id))
        for user in users
    ]


def _starting_with(operator: Operator, term: str, most: int) -> list[EndUser]:
    """Walks the ids that follow the term in the index. LIKE could not use it under row-level security."""
    rows = narrow(operator.within(EndUser.objects.all()), Q(user_id__gte=term)).select_related("tenant")
    found: list[EndUser] = []
    start, size = 0, min(most, 500)
    while len(found) < most:
        batch = list(rows.order_by("user_id", "tenant_id")[start : start + size])
        # A collation that ignores punctuation sorts other ids among them.
        matches = [user for user in batch if user.user_id.casefold().startswith(term.casefold())]
        found, start = found + matches, start + size
        if not matches or len(batch) < size:
            break
    return found


def _tenants(operator: Operator, term: str, most: int) -> Iterator[Hit]:
    for tenant in operator.within(Tenant.objects.filter(name=term), "id"):
        yield Hit("Tenant", term, "", links.url(tenant))


def _sessions(operator: Operator, term: str, most: int) -> Iterator[Hit]:
    rows = narrow(operator.within(Session.objects.all()), Q(key=term)).select_related("end_user__tenant")
    # Each half has a partial index of its own.
    for deleted in (False, True):
        names.show(found := rows.filter(deleted_at__isnull=not deleted).order_by("end_user_id", "id")[:most])
        yield from (Hit(one.kind.capitalize(), term, _where(one), links.url(one)) for one in found)


def _turns(operator: Operator, term: str, most: int) -> Iterator[Hit]:
    yield from _in_turns(operator, "Response", term, Q(response_id=term), most)
    yield from _in_turns(operator, "Call", term, Q(call_id=term, call_id__gt=""), most)


def _approvals(operator: Operator, term: str, most: int) -> Iterator[Hit]:
    rows = narrow(operator.within(Approval.objects.all()), Q(public_id=term))
    names.show(
        found := rows.select_related("session__end_user__tenant").defer("item", "ref", "result")[:most]
    )
    for row in found:
        has_page = not (row.is_question or row.session.deleted_at)
        link = links.approval_url(term) if has_page else links.turn_url(row.session_id, row.turn_id)
        yield Hit("Question" if row.is_question else "Approval", term, _where(row.session), link)


def _files(operator: Operator, term: str, most: int) -> Iterator[Hit]:
    rows = narrow(operator.within(StoredFile.objects.all()), Q(public_id=term, complete=True))
    names.show(found := list(rows.select_related("end_user__tenant")))
    for row in found:
        user = row.end_user
        yield Hit("File", term, f"{user.tenant} · {user}", links.url(user, "files", file=term))


def _keys(operator: Operator, term: str, most: int) -> Iterator[Hit]:
    """A whole key is found by its prefix, which is all that the list then shows."""
    prefix = term[: keys.PREFIX_LENGTH]
    for key in operator.within(ApiKey.objects.filter(prefix=prefix)).select_related("tenant"):
        yield Hit("Key", str(key), key.tenant.name, links.url(ApiKey, q=prefix))


def _webhooks(operator: Operator, term: str, most: int) -> Iterator[Hit]:
    for row in operator.within(Webhook.objects.filter(public_id=term)).select_related("tenant"):
        # A removed one is in no list, and its deliveries are.
        yield Hit(
            "Webhook", term, row.tenant.name, links.url(Delivery if row.removed_at else Webhook, q=term)
        )
    for sent in narrow(operator.within(Delivery.objects.all()), Q(public_id=term)).select_related("tenant"):
        yield Hit("Delivery", term, sent.tenant.name, links.url(Delivery, q=term))


def _receipts(operator: Operator, term: str, most: int) -> Iterator[Hit]:
    rows = operator.within_named(Erasure.objects.all(), "requested_at")
    for row in rows.filter(public_id=term):
        yield Hit("Receipt", term, row.tenant, links.url(row))
    for row in rows.filter(public_id__in=kept_suspensions.in_any_tenant(term).values("erasure")):
        yield Hit("Erased, and still suspended", term, row.tenant, links.url(row))


def _holds(operator: Operator, term: str, most: int) -> Iterator[Hit]:
    if not term.startswith("hold_"):
        return
    # One of 1.0.0 is named after its entry's MAC.
    named = Q(details__hold=term) | Q(mac__endswith=term.removeprefix("hold_").rjust(32))
    if entry := narrow(audit_entries.visible(operator), Q(named, action=holds.PLACE)).first():
        user = EndUser.objects.filter(id=entry.subject).first()
        link = links.url(user) if user else links.url(type(entry), subject=entry.subject)
        yield Hit("Legal hold", term, entry.tenant, link)


def _in_turns(operator: Operator, kind: str, term: str, which: Q, most: int) -> Iterator[Hit]:
    turns = operator.within(Turn.objects.filter(which), "session__tenant_id").order_by("id")
    turns = turns.select_related("session__end_user__tenant")
    turns = turns.only("session__agent", "session__end_user__user_id", "session__end_user__tenant__name")
    names.show(found := turns[:most])
    yield from (Hit(kind, term, _where(one.session), links.turn_url(one.session_id, one.id)) for one in found)


def _where(session: Session) -> str:
    return " · ".join(filter(None, [session.end_user.tenant.name, str(session.end_user), session.agent]))


_FINDERS = (_tenants, _sessions, _turns, _approvals, _files, _keys, _webhooks, _receipts, _holds)
