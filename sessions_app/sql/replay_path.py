"""The statements by which a replay finds its parent. The ORM took half of a turn's time to build them."""

from collections.abc import Sequence
from typing import NamedTuple

from sessions_app.cursors import fetch
from sessions_app.scopes import Owner

_IN_AGENTS_SESSION = "s.id = t.session_id AND s.agent = %s AND s.deleted_at IS NULL"


class Maker(NamedTuple):
    """The turn that produced an item."""

    item_id: str
    turn_id: int
    digest: str | None
    chat_digest: str | None
    expired: bool


def makers(owner: Owner, agent: str, item_ids: Sequence[str]) -> list[Maker]:
    found = fetch(
        "SELECT i.public_id, t.id, t.transcript_digest, t.chat_digest, t.expired FROM sessions_app_item i"
        " CROSS JOIN sessions_app_turn t CROSS JOIN sessions_app_session s"
        f" WHERE i.end_user_id = %s AND i.public_id IN ({_marks(item_ids)}) AND i.source = 'agent'"
        f" AND t.id = i.turn_id AND {_IN_AGENTS_SESSION}",
        *(owner.id, *item_ids, agent),
    )
    return [Maker._make((*about, bool(expired))) for *about, expired in found]


def by_digest(owner: Owner, agent: str, digests: Sequence[str], **same: str | None) -> dict[str, int | None]:
    """For each digest that turns have, one that can be continued, or None unless they are all equal.

    It is one statement, with one row for each digest.
    """
    equal = "".join(f" AND t.{name} {'IS NULL' if value is None else '= %s'}" for name, value in same.items())
    # A turn that nothing has continued comes first, so that chats that began alike keep their own sessions.
    tip = "max(t.id) FILTER (WHERE NOT t.expired AND (NOT s.replayed OR s.head_id = t.id))"
    groups = fetch(
        "SELECT t.transcript_digest, count(*), count(t.state_digest), count(DISTINCT t.state_digest),"
        f" count(DISTINCT t.hidden_digest), COALESCE({tip}, max(t.id) FILTER (WHERE NOT t.expired))"
        " FROM sessions_app_turn t CROSS JOIN sessions_app_session s"
        f" WHERE t.end_user_id = %s AND t.transcript_digest IN ({_marks(digests)}) AND t.ran"
        f" AND {_IN_AGENTS_SESSION}{equal} GROUP BY t.transcript_digest",
        *(owner.id, *digests, agent, *(value for value in same.values() if value is not None)),
    )
    return {
        digest: chosen if (certain, states, hidden) == (count, 1, 1) else None
        for digest, count, certain, states, hidden, chosen in groups
    }


def _marks(values: Sequence[str]) -> str:
    return ", ".join(["%s"] * len(values)) or "NULL"
