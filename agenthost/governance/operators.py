"""Resetting, unlocking and deleting operators' accounts. Each is audited in its own transaction.

`by` is the account that acts in the admin. A command has none, and may act on any account.
"""

import secrets
from typing import Any

from django.conf import settings
from django.contrib.auth import get_user_model
from django.db.models import QuerySet

from agenthost.governance import lockouts
from agenthost.governance.errors import Refused
from agenthost.models import Grant
from sessions_app import audit
from sessions_app.ledger.outbox import REPLAYER, Fact
from sessions_app.scopes import atomic


def are_own() -> bool:
    """False in a project that mounts agenthost. Its accounts are its own customers and staff."""
    return bool(settings.ROOT_URLCONF == "agenthost.urls")


def own_accounts() -> QuerySet[Any]:
    accounts: Any = get_user_model()._default_manager
    found: QuerySet[Any] = (
        accounts.filter(is_staff=True).order_by("username") if are_own() else accounts.none()
    )
    return found


def is_superuser(account: Any) -> bool:
    return bool(getattr(account, "is_superuser", False))  # A user model need not have PermissionsMixin.


def can_log_in(account: Any) -> bool:
    return bool(account.is_active and account.is_staff)


def superusers() -> list[Any]:
    model: Any = get_user_model()
    if not any(field.name == "is_superuser" for field in model._meta.fields):
        return []
    found = model._default_manager.filter(is_superuser=True).order_by(model.USERNAME_FIELD)
    return [account for account in found if account.is_staff]


def objection(account: Any, by: Any, *, to_oneself: str = "") -> str:
    """Why `by` may not act on this account, if there is a reason."""
    if by is not None and is_superuser(account) and not is_superuser(by):
        return "Only a superuser can do this to a superuser's account."
    return to_oneself if account == by else ""


def objection_to_reset(account: Any, by: Any) -> str:
    # Otherwise a browser that was left logged in would be enough to take the account.
    return objection(
        account, by, to_oneself="To change your own password, choose “Change password” in the menu."
    )


def objection_to_delete(account: Any, by: Any) -> str:
    return objection(account, by, to_oneself="You cannot delete your own account. Ask another administrator.")


def reset_password(account: Any, *, actor: str, by: Any = None) -> str:
    """Return a new password. That ends the account's logins, since each is tied to its password."""
    with atomic():
        account = _locked(account, objection_to_reset(account, by))
        password = set_random_password(account)
        lockouts.lift(account.username)
        audit.record("operator.reset", actor=actor, account=account.username)
    return password


def set_random_password(account: Any) -> str:
    account.set_password(password := secrets.token_urlsafe(12))
    account.save(update_fields=["password"])
    return password


def unlock(account: Any, *, actor: str, by: Any = None) -> str:
    """Returns what to tell the operator."""
    with atomic():
        name = _locked(account, objection(account, by)).username
        if not lockouts.minutes_left(username=name):
            return f"{name} is not locked."
        lockouts.lift(name)
        audit.record("operator.unlock", actor=actor, account=name)
    return f"{name} is unlocked."


def delete(account: Any, *, actor: str, by: Any = None) -> None:
    """With its roles. The audit log keeps what it did."""
    with atomic():
        account = _locked(account, objection_to_delete(account, by))
        administered = administers_all(account)
        _delete(account, actor)
        if administered:
            require_an_administrator(account)


def replay_deletion(fact: Fact) -> None:
    with atomic():
        if account := _meant_by(fact):
            _delete(account, REPLAYER)


def replay_reset(fact: Fact) -> None:
    """The ledger has no password, so the old one can only be put out of use."""
    if account := _meant_by(fact):
        set_random_password(account)
        advice = f"`agenthost operators reset-password {account}` gives a new one."
        raise Refused(409, "password_lost", f"The old password of {account} no longer works. {advice}")


def administers_all(account: Any) -> bool:
    return can_log_in(account) and (is_superuser(account) or _widest().filter(account=account).exists())


def require_an_administrator(former: Any) -> None:
    """Call it after the audit entry, whose lock keeps two administrators from removing each other."""
    granted = get_user_model()._base_manager.filter(
        pk__in=list(_widest().values_list("account_id", flat=True))
    )
    if not any(map(can_log_in, [*granted, *superusers()])):
        message = (
            f"{former.get_username()} is the last administrator of all tenants. Grant that role to another "
            "account first."
        )
        raise Refused(409, "last_administrator", message)


def _delete(account: Any, actor: str) -> None:
    account.delete()
    lockouts.lift(account.username)
    audit.record("operator.delete", actor=actor, account=account.username)


def _meant_by(fact: Fact) -> Any:
    """Not a later account of the same name."""
    which = {"username": fact.details["account"], "date_joined__lte": fact.at}
    return own_accounts().filter(**which).first() if are_own() else None


def _widest() -> QuerySet[Grant]:
    return Grant.objects.filter(role=Grant.Role.ADMINISTRATOR, tenant=None)


def _locked(account: Any, objection: str) -> Any:
    if objection:
        raise Refused(403, "not_allowed", objection)
    if (found := own_accounts().select_for_update().filter(pk=account.pk).first()) is None:
        raise Refused(404, "not_found", f"agenthost has no account called {account.get_username()}.")
    return found
