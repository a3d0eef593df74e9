"""A conversation turn by turn, with those that are running or ended badly. Each function is a transaction."""

from collections import defaultdict
from itertools import accumulate
from typing import Any

from django.db.models import Max, Q, QuerySet, Sum

from agenthost.protocol.errors import ApiError, invalid, not_found
from agenthost.protocol.ids import RESPONSE_ID
from agenthost.protocol.items import Item
from agenthost.resources import conversations
from agenthost.resources.approvals import described, with_turns
from agenthost.resources.conversations import Address, Conversation
from agenthost.resources.paging import PAGE_BYTES, Listed, Page
from agenthost.runtime import admission, direct_callers, pause_errors, stored
from sessions_app import budget, codec
from sessions_app.models import Action, Approval, EndUser, Session, Turn
from sessions_app.scopes import Owner
from sessions_app.sql import turn_path
from sessions_app.stores import approvals, decisions, feedback, sessions, turns

Source = stored.Source


def list_turns(address: Address, page: Page) -> Listed:
    """A read has no snapshot, so it is repeated if a turn began meanwhile.

    An approval would otherwise show as decided, without the turn that decided it.
    """
    user, session = conversations.find(address)
    ids = Turn.objects.of(user.as_owner()).filter(session_id=session.id).values_list("id", flat=True)
    newest = ids.order_by("id").last()
    listed = _read_page(address, user, session, page)
    return listed if ids.order_by("id").last() == newest else _read_page(address, user, session, page)


def _read_page(address: Address, user: EndUser, session: Session, page: Page) -> Listed:
    owner = user.as_owner()
    rows = _own_turns(owner, session)
    if page.after:
        if (cursor := _named(Turn.objects.of(owner).filter(session_id=session.id), page.after)) is None:
            raise invalid("after", "names no turn in this list")
        rows = rows.filter(**{"id__gt" if page.ascending else "id__lt": cursor.id})
    rows = rows.filter(deleted_at=None).defer("request", "state", "exception", "handover")
    found = list(rows.order_by("id" if page.ascending else "-id")[: page.limit + 1])
    shown = _that_fit(owner, found[: page.limit])
    return Listed(_described(address, user, session, shown) if shown else [], len(found) > len(shown))


def undo(address: Address, response_id: str) -> Conversation:
    """Make a turn and all later ones a branch, so that the conversation goes on from before them."""
    user, session = conversations.find(address, lock=True)
    owner = user.as_owner()
    own = _own_turns(owner, session)
    if (turn := _named(own.filter(deleted_at=None), response_id)) is None:
        raise not_found("turn")
    if turns.unfinished(owner).filter(session_id=session.id, moves_head=True).exists():
        raise admission.conversation_locked()
    if _last_fixed_id(owner, session, turn.id):
        message = (
            "This cannot be undone: since then an approved tool may have run, a reviewer has decided, "
            "or items were added. Send a new message."
        )
        raise ApiError(400, "cannot_undo", message)
    if Turn.objects.of(owner).filter(id=turn.parent_id or 0, expired=True).exists():
        message = "The turn before this one is too old to continue under the tenant's policy."
        raise ApiError(400, "checkpoint_expired", message)
    undone = own.filter(id__gte=turn.id)
    unsettled = approvals.unsettled(owner).filter(session_id=session.id, open_at__in=undone)
    left_open = list(unsettled.select_related("session"))
    for row in left_open:
        if row.unused:
            raise pause_errors.being_continued(row)
        if row.needs_reviewer:
            raise pause_errors.awaits_reviewer(row)
    undone.update(moves_head=False)
    sessions.visible(owner).filter(id=session.id).update(head_id=turn.parent_id)
    sessions.mark_changed(owner, session.id)
    decisions.close(owner, left_open, Approval.Decider.MESSAGE)
    return conversations.as_object(owner, session)


def _own_turns(owner: Owner, session: Session) -> QuerySet[Turn]:
    """Without branches. A replayed chat is its newest branch, and the turns that have named it since."""
    newest_branch = turn_path.kept_ancestors(owner, session.head_id)
    others = Q(id__in=newest_branch) if session.replayed else Q(ran=False)
    return Turn.objects.of(owner).filter(Q(moves_head=True) | others, session_id=session.id)


def _named(rows: QuerySet[Turn], response_id: str) -> Turn | None:
    valid = RESPONSE_ID.fullmatch(response_id)
    return rows.filter(response_id=response_id).only("parent_id").first() if valid else None


def _last_fixed_id(owner: Owner, session: Session, since: int) -> int:
    """The newest turn from `since` on that has to stay, or 0. Hiding a payment invites a second one."""
    later = _own_turns(owner, session).filter(id__gte=since)
    acted_on = Approval.objects.of(owner).filter(
        Q(status=Approval.Status.APPROVED) | Q(continued_by_host=True), session_id=session.id
    )
    # The turn that asked counts too, since the one that acted may be on another branch.
    asked_or_acted = Q(id__in=acted_on.values("turn_id")) | Q(id__in=acted_on.values("decided_by_id"))
    fixed = later.filter(Q(ran=False) | asked_or_acted)
    return int(fixed.aggregate(last=Max("id", default=0))["last"])


def _items_of(owner: Owner, found: list[Turn]) -> QuerySet[Any]:
    """What the host adds repeats its record of approvals, which `pauses` shows."""
    return turns.visible_items(owner).filter(turn__in=found).exclude(source=Source.HOST)


def _that_fit(owner: Owner, found: list[Turn]) -> list[Turn]:
    sizes = dict(_items_of(owner, found).order_by().values_list("turn_id").annotate(Sum("size")))
    before = accumulate((sizes.get(turn.id, 0) for turn in found), initial=0)
    shown = [turn for turn, size in zip(found, before, strict=False) if size < PAGE_BYTES]
    budget.need(sum(sizes.get(turn.id, 0) for turn in shown))
    return shown


def _described(address: Address, user: EndUser, session: Session, found: list[Turn]) -> list[dict[str, Any]]:
    owner, ids = user.as_owner(), [turn.id for turn in found]
    rows = list(_items_of(owner, found).values_list(*turns.STORED_ITEM))
    items: defaultdict[tuple[int, str], list[Item]] = defaultdict(list)
    for (turn_id, source, *_), item in zip(rows, stored.decode_items(turns.opened(owner, rows)), strict=True):
        items[turn_id, source].append(direct_callers.shown(address.identity, session.agent, item))
    ratings = {row.turn_id: row for row in feedback.current(owner).filter(turn_id__in=ids)}
    unrepeatable = Action.objects.of(owner).filter(turn_id__in=ids, repeatable=False)
    with_effects = set(unrepeatable.values_list("turn_id", flat=True).distinct())
    pauses, last_fixed = _pauses(user, ids), _last_fixed_id(owner, session, min(ids))
    return [
        {
            "id": turn.response_id,
            "created_at": turn.created_at,
            "status": turn.status,
            "background": turn.background,
            "ran": turn.ran,
            "input": items[turn.id, Source.CLIENT],
            "output": items[turn.id, Source.AGENT],
            "error": None,
            "incomplete_details": None,
            **stored.ending(owner, turn),
            "pauses": pauses[turn.id],
            "has_effects": turn.id in with_effects,
            "can_undo": turn.id > last_fixed,
            "feedback": (row := ratings.get(turn.id))
            and {"rating": row.rating, "comment": feedback.comment(owner, row) or None},
        }
        for turn in found
    ]


def _pauses(user: EndUser, turn_ids: list[int]) -> defaultdict[int, list[dict[str, Any]]]:
    owner = user.as_owner()
    asked = Approval.objects.of(owner).filter(turn_id__in=turn_ids, item_deleted=False)
    about_result = ("result", "result_deleted", "not_run", "decided_by__kept", "decided_by__lease_expires_at")
    rows = list(with_turns(asked, *about_result).order_by("id"))
    budget.need(sum(codec.plain_size(row.result) for row in rows))
    calls = Action.objects.of(owner).filter(turn_id__in={row.decided_by_id or 0 for row in rows})
    recorded = dict(calls.exclude(approval_id="").order_by("id").values_list("approval_id", "outcome"))
    by_turn = defaultdict(list)
    for row in rows:
        outcome = _outcome(owner, row, recorded.get(row.public_id))
        by_turn[row.turn_id].append(described(user, row) | {"outcome": outcome})
    return by_turn


def _outcome(owner: Owner, row: Approval, recorded: str | None) -> str | None:
    """What became of an approved tool. None until its turn has ended, and if the agent never said."""
    if row.status != Approval.Status.APPROVED:
        return None
    if row.not_run:
        return "not_run"
    if result := approvals.opened(owner, row, "result"):
        return Action.Outcome.FAILED if "error" in result else Action.Outcome.COMPLETED
    if row.decided_by is None or not row.decided_by.ended:
        return None
    return recorded or (None if row.decided_by.kept else Action.Outcome.UNKNOWN)
