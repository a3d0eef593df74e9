"""Idempotency-Keys outlast their session, or a late retry would repeat what its request did."""

from datetime import timedelta

from sessions_app import clock
from sessions_app.models import SpentKey, Turn
from sessions_app.scopes import Owner
from sessions_app.stores.turns import KEY_SECONDS


def keep(owner: Owner, session_id: int) -> None:
    """Of a session that is being hidden."""
    lifetime = timedelta(seconds=KEY_SECONDS)
    keyed = Turn.objects.of(owner).filter(
        session_id=session_id, body_digest__isnull=False, finished_at__gt=clock.now() - lifetime
    )
    SpentKey.objects.of(owner).bulk_create(
        SpentKey(end_user_id=owner.id, digest=digest, until=ended + lifetime)
        for digest, ended in keyed.values_list("retry_digest", "finished_at")
        if digest and ended
    )


def has(owner: Owner, digest: str) -> bool:
    return SpentKey.objects.of(owner).filter(digest=digest, until__gt=clock.now()).exists()
