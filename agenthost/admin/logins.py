"""Logging in and out, and one's own password."""

import ipaddress
from functools import partial
from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.admin.forms import AdminAuthenticationForm
from django.contrib.auth import HASH_SESSION_KEY, get_user_model, views
from django.contrib.auth.forms import AuthenticationForm, PasswordChangeForm
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect
from django.template.defaultfilters import pluralize
from django.utils.crypto import salted_hmac

from agenthost.admin import links, pages
from agenthost.admin.access import AdminRequest, actor_of, operator_of
from agenthost.admin.theme import ThemedForm
from agenthost.governance import lockouts, operators
from agenthost.runtime import refusals
from sessions_app import audit
from sessions_app.database import block
from sessions_app.scopes import atomic

AUDITED = "agenthost.login_audited"
_CHANGED = "changed"


class LoginForm(ThemedForm, AdminAuthenticationForm):
    def confirm_login_allowed(self, user: Any) -> None:
        super().confirm_login_allowed(user)
        if operator_of(user) is None:
            raise forms.ValidationError("This account has no role here. Ask an administrator to grant one.")


class PasswordForm(ThemedForm, PasswordChangeForm):
    pass


class Login(views.LoginView):
    form_class = LoginForm
    template_name = "agenthost/admin/login.html"
    next_page = f"{links.NAMESPACE}:index"

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        # A login changes the CSRF token, so its second click comes here as an expired form.
        name = request.POST.get("username", "").strip()
        if name and name == request.user.get_username() and operator_of(request.user):
            list(messages.get_messages(request))  # Drops the one that says so.
            return redirect(self.get_success_url())
        return super().get(request, *args, **kwargs)

    def get_initial(self) -> dict[str, Any]:
        return {"username": self.request.POST.get("username", "")}

    def get_context_data(self, **context: Any) -> dict[str, Any]:
        context["has_own_accounts"] = operators.are_own()
        if operators.are_own() and getattr(self.request, "axes_locked_out", False):
            minutes = _minutes_locked(self.request)
            context["lockout"] = [
                f"Too many failed logins. This account is locked for {minutes} minute{pluralize(minutes)} "
                "from your address. An administrator can unlock it sooner."
            ]
        return super().get_context_data(**context)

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
    response["retry-after"] = 60 * _minutes_locked(request)
    return response


def _minutes_locked(request: Any) -> int:
    name = lockout_name(request, request.axes_credentials)
    return lockouts.minutes_left(username=name, ip_address=client_address(request)).get(name) or 1


def lockout_name(request: HttpRequest, credentials: dict[str, Any] | None) -> str:
    """For django-axes: an account's name, or a keyed digest of anything else, which may be a password."""
    typed = str((credentials or request.POST).get("username") or "")
    # Unknown names lock one by one, as accounts do, so that a lock does not tell which accounts exist.
    digest = salted_hmac("agenthost.lockout_name", typed, algorithm="sha256").hexdigest()
    return typed if get_user_model().objects.filter(username=typed).exists() else f"unknown:{digest}"


def change_password(request: AdminRequest) -> HttpResponseBase:
    if request.method == "GET" and _CHANGED in request.GET:
        # This logs out a stolen copy of the cookie. The post cannot do it: after a double click, the browser
        # drops the first answer, and would be left with the old key.
        request.session.cycle_key()
        return redirect(f"{links.NAMESPACE}:index")

    def act(new_password1: str, **_: str) -> HttpResponse:
        account: Any = request.user
        account.set_password(new_password1)
        request.session[HASH_SESSION_KEY] = account.get_session_auth_hash()
        with atomic():  # A request that saw only one of the two would be logged out.
            account.save()
            request.session.save()
            audit.record("operator.password", actor=request.operator.actor, account=account.get_username())
        messages.success(request, "Your password is changed.")
        return redirect(f"{request.path}?{_CHANGED}")

    form, text = partial(PasswordForm, request.user), "Your other browsers will be logged out."
    return pages.confirm(request, form, act, None, "Change your password", text, button="Change password")


def client_address(request: HttpRequest) -> str:
    """A proxy may forward `unknown`, or a name. All such clients count as one."""
    try:
        return str(ipaddress.ip_address(request.META.get("REMOTE_ADDR", "").partition("%")[0]))
    except ValueError:
        return "0.0.0.0"
