"""Turns by the digest of their transcript, which several may share."""

from django.db.models import Exists, OuterRef, QuerySet, Value
from django.db.models.functions import Coalesce

from sessions_app.models import Turn
from sessions_app.scopes import Owner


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
