"""Making accounts, and granting and revoking roles. Each writes its audit entry in the same transaction."""

import secrets
from typing import Any

from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.db import router
from django.db.models import QuerySet

from agenthost.governance.errors import Refused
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


def grant_by_name(
    name: str, role: str, tenants: list[Tenant | None], *, actor: str, create: bool
) -> str | None:
    """With `create`, a new name makes an account, whose password is returned."""
    password = create_account(_valid_name(name), actor=actor) if create else None
    account = staff_account(name)
    for tenant in tenants:
        grant(account, role, tenant, actor=actor)
    return password


def staff_account(name: str) -> Any:
    accounts: Any = get_user_model()
    named = {accounts.USERNAME_FIELD: accounts.normalize_username(name)}
    account = accounts._default_manager.filter(**named).first() if name.isprintable() else None
    if account is None or not account.is_staff:
        raise Refused(400, "invalid_account", f"There is no staff account called {name}.")
    return account


def accounts_with_grants() -> QuerySet[Any]:
    """In the order of their names. By a list of ids, since they may be in another database."""
    accounts: Any = get_user_model()
    ids = set(Grant.objects.values_list("account_id", flat=True))
    found: QuerySet[Any] = accounts._base_manager.filter(pk__in=ids).order_by(accounts.USERNAME_FIELD)
    return found


def forget_deleted_accounts() -> None:
    """Delete their grants, so that no later account with the same key has them."""
    granted = set(Grant.objects.values_list("account_id", flat=True))
    accounts = get_user_model()._base_manager.using(router.db_for_write(get_user_model()))  # Not a replica.
    if gone := granted - set(accounts.filter(pk__in=granted).values_list("pk", flat=True)):
        Grant.objects.filter(account_id__in=gone).delete()


def replaced_by(role: str) -> QuerySet[Grant]:
    """The grants that an account cannot have beside this role, in one tenant."""
    return Grant.objects.filter(role__in=Grant.RANKS if role in Grant.RANKS else [role])


def grant(account: Any, role: str, tenant: Tenant | None, *, actor: str) -> None:
    """Give a role in one tenant, or with None in all. A rank replaces the account's earlier rank there."""
    with atomic():
        row, _ = replaced_by(role).update_or_create(account=account, tenant=tenant, defaults={"role": role})
        _record("role.grant", row, actor)


def revoke(row: Grant, *, actor: str) -> None:
    with atomic():
        if Grant.objects.filter(id=row.id).delete()[0]:
            _record("role.revoke", row, actor)


def _valid_name(name: str) -> str:
    accounts: Any = get_user_model()
    try:
        return str(accounts._meta.get_field("username").clean(accounts.normalize_username(name), None))
    except ValidationError as error:
        raise Refused(400, "invalid_account", error.messages[0]) from None


def _record(action: str, row: Grant, actor: str) -> None:
    tenant = row.tenant.name if row.tenant else ""
    audit.record(action, actor=actor, tenant=tenant, account=row.account.get_username(), role=row.role)
