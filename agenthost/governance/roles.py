"""Making accounts, and granting and revoking roles. Each writes its audit entry in the same transaction."""

import secrets
from typing import Any

from django.contrib.auth import get_user_model

from agenthost.models import Grant
from sessions_app import audit
from sessions_app.models import Tenant
from sessions_app.scopes import atomic


def create_account(name: str, *, actor: str, superuser: bool = False) -> str | None:
    """Make a staff account of the standalone service, and return its password. None if the name is taken."""
    password = secrets.token_urlsafe(12)
    with atomic():
        account, made = get_user_model().objects.get_or_create(
            username=name, defaults={"is_staff": True, "is_superuser": superuser}
        )
        if not made:
            return None
        account.set_password(password)
        account.save()
        audit.record("operator.create", actor=actor, account=name, superuser=superuser)
    return password


def grant(account: Any, role: str, tenant: Tenant | None, *, actor: str) -> None:
    """Give a role in one tenant, or with None in all. It replaces the account's earlier role there."""
    with atomic():
        row, _ = Grant.objects.update_or_create(account=account, tenant=tenant, defaults={"role": role})
        _record("role.grant", row, actor)


def revoke(row: Grant, *, actor: str) -> None:
    with atomic():
        if Grant.objects.filter(id=row.id).delete()[0]:
            _record("role.revoke", row, actor)


def _record(action: str, row: Grant, actor: str) -> None:
    tenant = row.tenant.name if row.tenant else ""
    audit.record(action, actor=actor, tenant=tenant, account=row.account.get_username(), role=row.role)
