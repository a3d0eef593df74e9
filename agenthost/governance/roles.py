"""Making accounts, and granting and revoking roles. Each writes its audit entry in the same transaction."""

from typing import Any, NamedTuple

from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.db import router
from django.db.models import QuerySet

from agenthost.governance import operators
from agenthost.governance.errors import Refused
from agenthost.models import Grant
from sessions_app import audit, clock
from sessions_app.models import AuditEntry, Tenant
from sessions_app.scopes import atomic

_OWN_ROLE = "You cannot revoke or lower your own role. Ask another administrator of all tenants."
_SUPERUSER = "a superuser, and so administrator for all tenants"


class Granted(NamedTuple):
    # What to tell the operator.
    summary: str
    # Of an account that is new, or that had lost all of its roles.
    password: str | None


def create_account(name: str, *, actor: str, superuser: bool = False) -> str | None:
    """Make a staff account of the standalone service, and return its password. None if the name is taken."""
    with atomic():
        fields = {"is_staff": True, "is_superuser": superuser, "date_joined": clock.now()}
        account, made = get_user_model().objects.get_or_create(username=name, defaults=fields)
        if not made:
            return None
        password = operators.set_random_password(account)
        audit.record("operator.create", actor=actor, account=name, superuser=superuser)
    return password


def grant_by_name(
    name: str, role: str, tenants: list[Tenant | None], *, actor: str, by: Any = None
) -> Granted:
    """In all of these tenants or in none. In the standalone service, a new name makes an account."""
    with atomic():
        password = create_account(_valid_name(name), actor=actor) if operators.are_own() else None
        account = staff_account(name)
        name, returns = account.get_username(), not password and _has_lost_all_roles(account)
        _refuse_below_wider(account, role, tenants)
        administered = operators.administers_all(account)
        rows = [_save(account, role, tenant) for tenant in tenants]
        if returns:  # Whoever knew the old password was shut out, and need not be who is meant now.
            password = operators.reset_password(account, actor=actor)
        for row in rows:
            _record("role.grant", row, actor)
        if administered:
            _keep_administered(account, by)
        wider = [
            row
            for row in _overlapping(account, tenants)
            if row.role != role and not _is_below(row.role, role)
        ]
    said = [f"{name} is now {role} for {', '.join(str(tenant or 'all tenants') for tenant in tenants)}."]
    said.append(_still(account, wider))
    if returns:
        said.append("The account had no role left, so its old password no longer works.")
    elif password:
        said.append("It is a new account.")
    if not account.is_active:
        said.append("The account is inactive, so it cannot log in.")
    return Granted(" ".join(filter(None, said)), password)


def take_away(row: Grant, *, actor: str, by: Any = None) -> str:
    """Revoke a role for an operator, and return what to tell them."""
    with atomic():
        administered = operators.administers_all(row.account)
        revoke(row, actor=actor)
        if administered:
            _keep_administered(row.account, by)
    return f"{row.account.get_username()} is no longer {row}. {left_without(row)}".strip()


def left_without(row: Grant) -> str:
    """What the account can still do there without this role, in words."""
    account = row.account
    if not (
        operators.is_superuser(account) or Grant.objects.filter(account=account).exclude(id=row.id).exists()
    ):
        return "With no other role, the account cannot log in here."
    return _still(account, [other for other in _overlapping(account, [row.tenant]) if other.id != row.id])


def objection_to_revoke(row: Grant, by: Any) -> str:
    """Why `by` may not revoke this role, if there is a reason."""
    is_widest = row.role == Grant.Role.ADMINISTRATOR and row.tenant_id is None
    return _OWN_ROLE if is_widest and row.account == by and not operators.is_superuser(by) else ""


def named(name: str) -> Any:
    accounts: Any = get_user_model()
    which = {accounts.USERNAME_FIELD: accounts.normalize_username(name)}
    return accounts._default_manager.filter(**which).first() if name.isprintable() else None


def staff_account(name: str) -> Any:
    account = named(name)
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
        _record("role.grant", _save(account, role, tenant), actor)


def revoke(row: Grant, *, actor: str) -> None:
    with atomic():
        if Grant.objects.filter(id=row.id).delete()[0]:
            _record("role.revoke", row, actor)


def _save(account: Any, role: str, tenant: Tenant | None) -> Grant:
    return replaced_by(role).update_or_create(account=account, tenant=tenant, defaults={"role": role})[0]


def _is_below(role: str, other: str) -> bool:
    ranks: list[str] = list(Grant.RANKS)
    return role in ranks and other in ranks and ranks.index(role) < ranks.index(other)


def _overlapping(account: Any, tenants: list[Tenant | None]) -> list[Grant]:
    """The account's roles that apply in any of these tenants."""
    rows = Grant.objects.filter(account=account).select_related("tenant").order_by("id")
    return [row for row in rows if None in tenants or row.tenant in [None, *tenants]]


def _still(account: Any, rows: list[Grant]) -> str:
    what = _SUPERUSER if operators.is_superuser(account) else " and ".join(map(str, rows))
    return f"{account.get_username()} is still {what}." if what else ""


def _refuse_below_wider(account: Any, role: str, tenants: list[Tenant | None]) -> None:
    """Such a grant would look like a demotion, and change nothing."""
    wider = Grant.objects.filter(account=account, tenant=None, role__in=Grant.RANKS).first()
    if operators.is_superuser(account) and _is_below(role, Grant.Role.ADMINISTRATOR):
        cause = f"{_SUPERUSER}. No role can lower that"
    elif wider and None not in tenants and _is_below(role, wider.role):
        cause = f"{wider}, which would still apply. Lower or revoke that role first"
    else:
        return
    raise Refused(409, "wider_role", f"Nothing was granted. {account.get_username()} is {cause}.")


def _keep_administered(account: Any, by: Any) -> None:
    """After a change to the roles of someone who administered all tenants. A refusal rolls it back."""
    if not operators.administers_all(account):
        if account == by:
            raise Refused(403, "own_role", _OWN_ROLE)
        operators.require_an_administrator(account)


def _has_lost_all_roles(account: Any) -> bool:
    """Asked when it gets one again, which covers erased tenants, restores and earlier releases."""
    # The lock makes the second of two grants see the first.
    if not operators.own_accounts().select_for_update().filter(pk=account.pk).exists():
        return False
    if account.is_superuser or Grant.objects.filter(account=account).exists():
        return False
    changes = AuditEntry.objects.filter(action__in=["role.grant", "role.revoke"])
    return bool(account.last_login) or changes.filter(details__account=account.username).exists()


def _valid_name(name: str) -> str:
    accounts: Any = get_user_model()
    try:
        name = str(accounts._meta.get_field("username").clean(accounts.normalize_username(name), None))
    except ValidationError as error:
        raise Refused(400, "invalid_account", error.messages[0]) from None
    names = list(accounts.objects.values_list("username", flat=True))  # SQLite folds only ASCII.
    if name not in names and (alike := [one for one in names if one.casefold() == name.casefold()]):
        message = f"There is an account called {alike[0]}. A new name must differ by more than case."
        raise Refused(400, "invalid_account", message)
    return name


def _record(action: str, row: Grant, actor: str) -> None:
    tenant = row.tenant.name if row.tenant else ""
    audit.record(action, actor=actor, tenant=tenant, account=row.account.get_username(), role=row.role)
