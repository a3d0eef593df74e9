"""The pages that reset, unlock and delete an account. A project that mounts agenthost has none of them."""

from collections.abc import Callable
from typing import Any

from django.core.exceptions import PermissionDenied
from django.db.models import Q
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404
from django.urls import reverse

from agenthost.admin import links, pages
from agenthost.admin.access import AdminRequest, Role, whole_number
from agenthost.admin.theme import ThemedForm
from agenthost.api import accounts
from agenthost.governance import operators
from agenthost.models import Grant


def reset_password(request: AdminRequest, account_id: str) -> HttpResponseBase:
    account = _load(request, account_id, operators.objection_to_reset)

    def act() -> HttpResponse:
        password = operators.reset_password(account, actor=request.operator.actor, by=request.user)
        return show_password(request, "New password", password, f"{account} is logged out everywhere.")

    text = (
        f"{account} gets a new password, which you pass on. The old one, any logins and any lock end at once."
    )
    stale = entries_about(account.username, "operator.reset", "operator.password")
    return pages.confirm(
        request, ThemedForm, act, _list(request), "Reset password", text, danger=True, stale_after=stale
    )


def unlock(request: AdminRequest, account_id: str) -> HttpResponseBase:
    account = _load(request, account_id, operators.objection)

    def act() -> str:
        return operators.unlock(account, actor=request.operator.actor, by=request.user)

    text = f"{account} can try to log in again at once, from any address. The password stays as it is."
    return pages.confirm(request, ThemedForm, act, _list(request), "Unlock account", text)


def delete(request: AdminRequest, account_id: str) -> HttpResponseBase:
    account = _load(request, account_id, operators.objection_to_delete)

    def act() -> str:
        operators.delete(account, actor=request.operator.actor, by=request.user)
        return f"The account {account} is deleted."

    text = f"The account {account} is deleted for good, with its roles. The audit log keeps what it did."
    if accounts.are_users():
        text += " It is an end user too, whose data is erased."
    stale = entries_about(account.username, "role.grant")
    return pages.confirm(
        request, ThemedForm, act, _list(request), "Delete account", text, danger=True, stale_after=stale
    )


# By the last part of their address.
VIEWS = {"reset-password": reset_password, "unlock": unlock, "delete": delete}


def offered(account: Any, by: Any, *, is_locked: bool, has_role: bool) -> list[tuple[str, str]]:
    """The labels and addresses of what `by` may do to this account."""
    if not (operators.are_own() and account.is_staff):
        return []
    possible = [
        ("Unlock", "unlock", is_locked and not operators.objection(account, by)),
        # With no role, it gets a new password with its next one.
        ("Reset password", "reset-password", has_role and not operators.objection_to_reset(account, by)),
        ("Delete account", "delete", not operators.objection_to_delete(account, by)),
    ]
    return [
        (label, reverse(f"{links.NAMESPACE}:account-{name}", args=[account.pk]))
        for label, name, is_allowed in possible
        if is_allowed
    ]


def show_password(request: AdminRequest, title: str, password: str, about: str) -> HttpResponse:
    text = f"{about} They can change this password after logging in."
    return pages.render(request, "secret", title, _list(request), secret=password, text=text)


def entries_about(name: str, *actions: str) -> Q:
    return Q(action__in=actions, details__account=name)


def _list(request: AdminRequest) -> Any:
    return request.admin_site.get_model_admin(Grant)


def _load(request: AdminRequest, account_id: str, objection: Callable[[Any, Any], str]) -> Any:
    request.operator.require(Role.ADMINISTRATOR)
    account = get_object_or_404(operators.own_accounts(), pk=whole_number(account_id))
    if why := objection(account, request.user):
        raise PermissionDenied(why)
    return account
