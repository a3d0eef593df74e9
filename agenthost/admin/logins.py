"""Logging in and out, and one's own password."""

import ipaddress
from functools import partial
from typing import Any

from django.contrib.auth import get_user_model, update_session_auth_hash, views
from django.contrib.auth.forms import AuthenticationForm
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.utils.crypto import salted_hmac

from agenthost.admin import links, pages
from agenthost.admin.access import AdminRequest, actor_of
from agenthost.admin.forms import LoginForm, PasswordForm
from agenthost.runtime import refusals
from sessions_app import audit
from sessions_app.database import block

AUDITED = "agenthost.login_audited"


class Login(views.LoginView):
    form_class = LoginForm
    template_name = "agenthost/admin/login.html"
    next_page = f"{links.NAMESPACE}:index"

    def form_valid(self, form: AuthenticationForm) -> HttpResponse:
        response = super().form_valid(form)
        audit_login(self.request)
        return response

    def form_invalid(self, form: AuthenticationForm) -> HttpResponse:
        # Audited at a capped rate, like a refused API call, and without the name, which may be a password.
        with block():
            refusals.append("admin_login", "", None)
        return super().form_invalid(form)


def audit_login(request: HttpRequest) -> None:
    audit.record("login", actor=actor_of(request.user))
    request.session[AUDITED] = True


def locked_out(request: HttpRequest, response: HttpResponse, credentials: Any) -> HttpResponse:
    """For django-axes: keep the login page, which says that the account is locked."""
    response.status_code = 429
    return response


def lockout_name(request: HttpRequest, credentials: dict[str, Any] | None) -> str:
    """For django-axes: an account's name, or a keyed digest of anything else, which may be a password."""
    typed = str((credentials or request.POST).get("username") or "")
    # Unknown names lock one by one, as accounts do, so that a lock does not tell which accounts exist.
    digest = salted_hmac("agenthost.lockout_name", typed, algorithm="sha256").hexdigest()
    return typed if get_user_model().objects.filter(username=typed).exists() else f"unknown:{digest}"


def change_password(request: AdminRequest) -> HttpResponseBase:
    def act(new_password1: str, **_: str) -> str:
        account: Any = request.user
        account.set_password(new_password1)
        account.save()
        update_session_auth_hash(request, account)
        return "Your password is changed."

    form, text = partial(PasswordForm, request.user), "Your other browsers will be logged out."
    return pages.confirm(request, form, act, None, "Change your password", text, button="Change password")


def client_address(request: HttpRequest) -> str:
    """A proxy may forward `unknown`, or a name. All such clients count as one."""
    try:
        return str(ipaddress.ip_address(request.META.get("REMOTE_ADDR", "").partition("%")[0]))
    except ValueError:
        return "0.0.0.0"
