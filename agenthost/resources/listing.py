"""A caller's conversations, by last activity, each with what a sidebar needs.

A cursor is a conversation's id, but that conversation moves when it gets a turn, and may be deleted. So the
user's row remembers for a while where their latest pages ended.
"""

import hashlib
from contextlib import suppress
from datetime import datetime
from itertools import filterfalse
from typing import NamedTuple

from django.db.models import Q, QuerySet

from agenthost.agents.turn import Identity
from agenthost.protocol.errors import invalid
from agenthost.protocol.items import text_of
from agenthost.protocol.transcripts import is_system
from agenthost.resources.conversations import Conversation, as_object
from agenthost.resources.paging import Listed, Page
from agenthost.runtime import callers, stored
from sessions_app import budget, clock, codec, db
from sessions_app.models import EndUser, Session
from sessions_app.scopes import Owner
from sessions_app.sql import pages
from sessions_app.stores import approvals, sessions, turns

PREVIEW_CHARACTERS = 120
# How far a preview looks for a message that is no system or developer message.
PREAMBLE_ITEMS = 8
REMEMBERED_PAGES = 16
REMEMBERED_SECONDS = 3600


class PageEnd(NamedTuple):
    key_digest: str
    agent: str
    active_at: str
    id: int
    until: int


async def list_own(identity: Identity, agent: str | None, page: Page) -> Listed:
    found, end = await db.read(_read, identity, agent, page)
    if end:
        with suppress(db.DatabaseUnavailable):  # The cursor then stands wherever its conversation does.
            await db.write(_remember, identity, end)
    return found


def _read(identity: Identity, agent: str | None, page: Page) -> tuple[Listed, PageEnd | None]:
    user = callers.existing(identity)
    if user is None:
        if page.after:
            raise invalid("after", "names no conversation in this list")
        return Listed([], False), None
    owner = user.as_owner()
    rows = sessions.visible(owner).filter(kind=Session.Kind.CONVERSATION)
    rows = rows.filter(agent__in=[agent, ""]) if agent else rows
    rows = rows.order_by(*(("active_at", "id") if page.ascending else ("-active_at", "-id")))
    if page.after:
        active_at, session_id = _position(user, rows, page.after, agent, page.ascending)
        past = "gt" if page.ascending else "lt"
        later = Q(**{f"active_at__{past}": active_at}) | Q(**{f"id__{past}": session_id})
        rows = rows.filter(later, **{f"active_at__{past}e": active_at}).exclude(id=session_id)
    found = [sessions.checked(owner, row) for row in rows[: page.limit + 1]]
    shown, end = found[: page.limit], None
    if len(found) > page.limit:
        last, until = shown[-1], int(clock.now().timestamp()) + REMEMBERED_SECONDS
        end = PageEnd(_digest(last.key), last.agent, last.active_at.isoformat(), last.id, until)
    return Listed(_summaries(user, shown), has_more=end is not None), end


def _position(
    user: EndUser, rows: QuerySet[Session], after: str, listed_agent: str | None, ascending: bool
) -> tuple[datetime, int]:
    # Ids repeat across agents, so a cursor may add the agent: `support:conv_1`.
    agent, _, key = after.rpartition(":")
    for end in _page_ends(user):
        if end.key_digest == _digest(key) and end.agent in ("", agent or listed_agent or end.agent):
            return datetime.fromisoformat(end.active_at), end.id
    # Unordered, or SQLite would look for the key by walking the whole list.
    named = rows.filter(key=key, **({"agent": agent} if agent else {})).order_by()
    if places := list(named.values_list("active_at", "id")):
        return max(places) if ascending else min(places)
    raise invalid("after", "names no conversation in this list")


def _remember(identity: Identity, end: PageEnd) -> None:
    if user := callers.existing(identity, lock=True):
        others = [one for one in _page_ends(user) if one.id != end.id]
        EndUser.objects.of(user.as_owner()).update(page_ends=[end, *others][:REMEMBERED_PAGES])


def _page_ends(user: EndUser) -> list[PageEnd]:
    ends, now = map(PageEnd._make, user.page_ends or ()), clock.now().timestamp()
    return [end for end in ends if 0 < end.until - now < 2 * REMEMBERED_SECONDS]


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:12]


def _summaries(user: EndUser, found: list[Session]) -> list[Conversation]:
    owner, ids = user.as_owner(), [session.id for session in found]
    running = dict(pages.running_heads(owner, ids))
    pending = approvals.pending(owner).filter(session_id__in=ids).select_related("session").order_by("id")
    waiting = [row for row in pending if not row.is_overdue(user.tenant.approval_seconds)]
    budget.need(sum(codec.plain_size(row.item) for row in waiting))
    return [
        {
            **as_object(owner, session),
            "last_active_at": session.active_at,
            "preview": _preview(owner, session),
            "running_response_id": running.get(session.id),
            "pending_approvals": [
                approvals.opened(owner, row, "item") for row in waiting if row.session_id == session.id
            ],
        }
        for session in found
    ]


def _preview(owner: Owner, session: Session) -> str:
    """One at a time, since each first message may hold a large file."""
    item = stored.decode(b"".join(turns.opened(owner, pages.first_input(owner, session.id))) or b"{}")
    if is_system(item):
        sent = turns.visible_items(owner).filter(turn__session_id=session.id, source=stored.Source.CLIENT)
        later = (stored.item(owner, row) for row in sent.defer("body")[1:PREAMBLE_ITEMS])
        item = next(filterfalse(is_system, later), {})
    return text_of(item)[:PREVIEW_CHARACTERS] if item.get("type") == "message" else ""
