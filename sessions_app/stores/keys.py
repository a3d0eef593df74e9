"""API keys. They are long and random, so an unkeyed digest is enough."""

import hashlib
import secrets
from datetime import timedelta
from typing import Any

from django.db.models import Q
from django.db.models.functions import Now

from sessions_app import audit, clock
from sessions_app.cursors import is_postgresql
from sessions_app.models import ApiKey, Tenant
from sessions_app.scopes import atomic
from sessions_app.sql import turn_path

MARK = "ahk_"
PREFIX_LENGTH = 14
MOST_DAYS = 36_500


def create(
    tenant: Tenant, *, actor: str, operator: bool = False, label: str = "", expires_in_days: int | None = None
) -> str:
    """Make a key and return it. This is the only time that it can be seen."""
    key = MARK + secrets.token_hex(28)
    with atomic():
        end = None if expires_in_days is None else clock.now() + timedelta(days=expires_in_days)
        row = tenant.keys.create(
            prefix=key[:PREFIX_LENGTH], digest=_digest(key), operator=operator, label=label, expires_at=end
        )
        expiry: dict[str, Any] = {"expires_in_days": expires_in_days} if end else {}
        audit.record(
            "key.create", actor=actor, tenant=tenant.name, key=row.prefix, operator=operator, **expiry
        )
    return key


def revoke(key: ApiKey, *, actor: str) -> None:
    with atomic():
        if ApiKey.objects.filter(id=key.id, revoked_at=None).update(revoked_at=clock.now()):
            audit.record("key.revoke", actor=actor, tenant=key.tenant.name, key=key.prefix)


def tenant_of(key: str) -> str | None:
    """The name of the tenant whose live key for the Responses API this is."""
    return turn_path.tenant_of_key(_digest(key))


def has_any(tenant: str) -> bool:
    """Whether the tenant has an unrevoked key for the Responses API. Expiry must not open local mode."""
    return turn_path.has_key(tenant)


def find(key: str, *, operator: bool) -> ApiKey | None:
    live = ApiKey.objects.filter(~expired(), digest=_digest(key), operator=operator, revoked_at=None)
    return live.select_related("tenant").first()


def expired() -> Q:
    # On PostgreSQL, clock.now() could take a statement of its own.
    return Q(expires_at__lte=Now() if is_postgresql() else clock.now())


def mark_used(prefix: str) -> None:
    ApiKey.objects.filter(prefix=prefix).update(last_used_at=clock.now())


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()
