"""Which of the admin's forms were sent, and what came of each. A secret names and encrypts each record."""

import base64
import json
from contextlib import suppress
from datetime import timedelta
from hashlib import sha256
from typing import Any

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.conf import settings
from django.db.models import QuerySet
from django.utils.crypto import salted_hmac

from agenthost.models import Submission
from sessions_app import clock

# An outcome may hold a new key or password.
OUTCOME_MINUTES = 10
# An older form has expired, so it needs no record.
FORM_LIFE = timedelta(days=7)
Outcome = dict[str, Any]
RUNNING: Outcome = {"kind": "running"}
FORGOTTEN: Outcome = {"kind": "forgotten"}


def claim(secret: str) -> bool:
    """True for one caller only, who must then `finish` or `release` it."""
    return Submission.objects.get_or_create(id=_id(secret))[1]


def finish(secret: str, outcome: Outcome) -> None:
    _row(secret).update(outcome=_cipher(secret).encrypt(json.dumps(outcome).encode()), at=clock.now())
    forget_old()


def release(secret: str) -> None:
    _row(secret).delete()


def outcome_of(secret: str) -> Outcome | None:
    if (row := _row(secret).first()) is None:
        return None
    if row.at < clock.now() - timedelta(minutes=OUTCOME_MINUTES):
        return FORGOTTEN
    if row.outcome is None:
        return RUNNING
    with suppress(InvalidToken):  # It was emptied, or this instance lacks the SECRET_KEY that encrypted it.
        return dict(json.loads(_cipher(secret).decrypt(bytes(row.outcome))))
    return FORGOTTEN


def forget_old() -> None:
    now = clock.now()
    Submission.objects.filter(at__lt=now - FORM_LIFE).delete()
    old = Submission.objects.filter(at__lt=now - timedelta(minutes=OUTCOME_MINUTES))
    old.exclude(outcome=b"").update(outcome=b"")


def _row(secret: str) -> QuerySet[Submission]:
    return Submission.objects.filter(id=_id(secret))


def _id(secret: str) -> str:
    return sha256(secret.encode()).hexdigest()


def _cipher(secret: str) -> MultiFernet:
    keys = (
        salted_hmac("agenthost.submission", secret, one, algorithm="sha256").digest()
        for one in (settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS)
    )
    return MultiFernet(Fernet(base64.urlsafe_b64encode(key)) for key in keys)
