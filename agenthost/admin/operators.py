"""Who has which role. Only those who administer all tenants come here."""

from typing import Any

from django.contrib import messages
from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404, redirect

from agenthost.admin import pages
from agenthost.admin.access import Role, Visit
from agenthost.admin.forms import GrantForm
from agenthost.admin.theme import ThemedForm
from agenthost.governance import roles
from agenthost.governance.errors import Refused
from agenthost.models import Grant
from agenthost.server.startup import is_standalone
from sessions_app.models import Tenant


def browse(request: Visit) -> HttpResponse:
    request.operator.require(Role.ADMINISTRATOR)
    accounts = get_user_model()
    grants = Grant.objects.select_related("account", "tenant")
    page = pages.page_of(request, grants.order_by(f"account__{accounts.USERNAME_FIELD}", "id"))
    # A user model without PermissionsMixin has no such column.
    has_superusers = any(field.name == "is_superuser" for field in accounts._meta.fields)
    superusers = accounts._default_manager.filter(is_superuser=True) if has_superusers else []
    return pages.render(request, "operators", "Operators", page=page, superusers=superusers)


def grant(request: Visit) -> HttpResponseBase:
    request.operator.require(Role.ADMINISTRATOR)
    actor = request.operator.actor

    def act(account: str, role: str, tenants: list[Tenant | None]) -> HttpResponse:
        name = get_user_model().normalize_username(account)
        password = roles.create_account(_valid_name(name), actor=actor) if is_standalone() else None
        staff = _staff(name)
        for tenant in tenants:
            roles.grant(staff, role, tenant, actor=actor)
        if password:
            text = f"It is the password of the new account {name}, who can change it after logging in."
            return pages.render(request, "secret", "New operator", _trail(), secret=password, text=text)
        messages.success(request, f"{name} now has the {role} role.")
        return redirect(pages.url("operators"))

    accounts = (
        "A new name makes a new account." if is_standalone() else "Name a staff account of this project."
    )
    return pages.ask(
        request,
        GrantForm,
        act,
        title="Grant a role",
        trail=_trail(),
        explanation="A viewer sees metadata. An auditor may also reveal content. An administrator may also "
        f"export, erase, hold, and change keys and policy. {accounts}",
        button="Grant role",
    )


def revoke(request: Visit, grant_id: int) -> HttpResponseBase:
    request.operator.require(Role.ADMINISTRATOR)
    row = get_object_or_404(Grant.objects.select_related("account", "tenant"), id=grant_id)

    def act() -> HttpResponse:
        roles.revoke(row, actor=request.operator.actor)
        messages.success(request, "The role is revoked.")
        return redirect(pages.url("operators"))

    return pages.ask(
        request,
        ThemedForm,
        act,
        title="Revoke a role",
        trail=_trail(),
        explanation=f"{row.account.get_username()} stops being {row.role} for {row.tenant or 'all tenants'} "
        "at once. An account with no role cannot log in here.",
        button="Revoke role",
        danger=True,
    )


def _trail() -> pages.Trail:
    return [("Operators", pages.url("operators"))]


def _valid_name(name: str) -> str:
    try:
        return str(get_user_model()._meta.get_field("username").clean(name, None))
    except ValidationError as error:
        raise Refused(400, "invalid_account", error.messages[0]) from None


def _staff(name: str) -> Any:
    accounts = get_user_model()
    account = accounts._default_manager.filter(**{accounts.USERNAME_FIELD: name}).first()
    if account is None or not account.is_staff:
        raise Refused(400, "invalid_account", f"There is no staff account called {name}.")
    return account
