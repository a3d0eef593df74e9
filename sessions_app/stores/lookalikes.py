"""Turns by the digest of their transcript, which several may share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from django.db.models import Count, Exists, F, Max, OuterRef, Q, QuerySet, Value
from django.db.models.functions import Coalesce

from sessions_app.models import Item, Turn
from sessions_app.scopes import Owner


class Maker(NamedTuple):
    """The turn that produced an item."""

    item_id: str
    turn_id: int
    digest: str | None
    chat_digest: str | None
    expired: bool


def makers(owner: Owner, agent: str, item_ids: Sequence[str]) -> list[Maker]:
    rows = Item.objects.of(owner).filter(
        public_id__in=item_ids,
        source=Item.Source.AGENT,
        turn__session__agent=agent,
        turn__session__deleted_at=None,
    )
    columns = ("public_id", "turn_id", "turn__transcript_digest", "turn__chat_digest", "turn__expired")
    return list(map(Maker._make, rows.values_list(*columns)))


def by_digest(owner: Owner, agent: str, digests: Sequence[str], **same: Any) -> dict[str, int | None]:
    """For each digest that turns have, one that can be continued, or None unless they are all equal.

    It is one statement, with one row for each digest.
    """
    rows = Turn.objects.of(owner).filter(
        transcript_digest__in=digests, ran=True, session__agent=agent, session__deleted_at=None, **same
    )
    # A turn that nothing has continued comes first, so that chats that began alike keep their own sessions.
    is_tip = Q(session__replayed=False) | Q(session__head_id=F("id"))
    groups = rows.values_list("transcript_digest").annotate(
        count=Count("id"),
        certain=Count("state_digest"),
        states=Count("state_digest", distinct=True),
        hidden=Count("hidden_digest", distinct=True),
        chosen=Coalesce(Max("id", filter=is_tip & Q(expired=False)), Max("id", filter=Q(expired=False))),
    )
    return {
        digest: chosen if (certain, states, hidden) == (count, 1, 1) else None
        for digest, count, certain, states, hidden, chosen in groups
    }


def forget(owner: Owner, going: QuerySet[Turn]) -> None:
    """Take these turns out of matching. Their chats must not then fall to a look-alike that differs."""
    going = going.filter(transcript_digest__isnull=False)
    differing = (
        going.alias(chat=Coalesce("chat_digest", Value("")))
        .filter(
            transcript_digest=OuterRef("transcript_digest"), chat=Coalesce(OuterRef("chat_digest"), Value(""))
        )
        .exclude(hidden_digest=OuterRef("hidden_digest"), state_digest=OuterRef("state_digest"))
    )
    twins = Turn.objects.of(owner).filter(transcript_digest__in=going.values("transcript_digest"))
    twins.filter(Exists(differing)).update(state_digest=None)
    going.update(transcript_digest=None, hidden_digest=None, state_digest=None)
