"""API keys. They are long and random, so an unkeyed digest is enough."""

import hashlib
import secrets

from sessions_app import audit, clock
from sessions_app.models import ApiKey, Tenant
from sessions_app.scopes import atomic
from sessions_app.sql import turn_path

MARK = "ahk_"
PREFIX_LENGTH = 14


def create(tenant: Tenant, *, actor: str, operator: bool = False, label: str = "") -> str:
    """Make a key and return it. This is the only time that it can be seen."""
    key = MARK + secrets.token_hex(28)
    with atomic():
        row = tenant.keys.create(
            prefix=key[:PREFIX_LENGTH], digest=_digest(key), operator=operator, label=label
        )
        audit.record("key.create", actor=actor, tenant=tenant.name, key=row.prefix, operator=operator)
    return key


def revoke(key: ApiKey, *, actor: str) -> None:
    with atomic():
        if ApiKey.objects.filter(id=key.id, revoked_at=None).update(revoked_at=clock.now()):
            audit.record("key.revoke", actor=actor, tenant=key.tenant.name, key=key.prefix)


def tenant_of(key: str) -> str | None:
    """The name of the tenant whose live key for the Responses API this is."""
    return turn_path.tenant_of_key(_digest(key))


def has_any(tenant: str) -> bool:
    """Whether the tenant has a live key for the Responses API."""
    return turn_path.has_key(tenant)


def find(key: str, *, operator: bool) -> ApiKey | None:
    live = ApiKey.objects.filter(digest=_digest(key), operator=operator, revoked_at=None)
    return live.select_related("tenant").first()


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()
