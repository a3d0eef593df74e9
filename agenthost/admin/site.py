"""The admin site: its routes, its gate and its menu. It is separate from any project's own."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib.auth.views import LogoutView, redirect_to_login
from django.core.exceptions import PermissionDenied
from django.db.transaction import non_atomic_requests
from django.http import Http404, HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.templatetags.static import static
from django.urls import URLPattern, URLResolver, path
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_protect

from agenthost.admin import (
    activity,
    audit,
    dashboard,
    logins,
    operators,
    pages,
    pruning,
    search,
    sessions,
    tenants,
    users,
)
from agenthost.admin.access import Role, Visit, operator_of
from agenthost.admin.theme import ThemedSite
from agenthost.runtime.gate import state
from sessions_app.conf import conf

View = Callable[..., HttpResponseBase]

ROUTES: list[tuple[str, View, str]] = [
    ("", dashboard.show, "index"),
    ("search/", search.find, "search"),
    ("password/", logins.change_password, "password_change"),
    ("tenants/", tenants.browse, "tenants"),
    ("tenants/new/", tenants.create, "tenant_create"),
    ("tenants/<int:tenant_id>/", tenants.show, "tenant"),
    ("tenants/<int:tenant_id>/policy/", tenants.change_policy, "tenant_policy"),
    ("tenants/<int:tenant_id>/erase/", tenants.erase, "tenant_erase"),
    ("tenants/<int:tenant_id>/keys/new/", tenants.create_key, "key_create"),
    ("tenants/<int:tenant_id>/keys/<int:key_id>/revoke/", tenants.revoke_key, "key_revoke"),
    ("users/", users.browse, "users"),
    ("users/<int:user_id>/", users.show, "user"),
    ("users/<int:user_id>/actions/", activity.of_user, "user_actions"),
    ("users/<int:user_id>/memory/", users.reveal_memory, "user_memory"),
    ("users/<int:user_id>/export/", users.export, "user_export"),
    ("users/<int:user_id>/hold/", users.place_hold, "user_hold"),
    ("users/<int:user_id>/release/", users.release_hold, "user_release"),
    ("users/<int:user_id>/suspend/", users.suspend, "user_suspend"),
    ("users/<int:user_id>/unsuspend/", users.unsuspend, "user_unsuspend"),
    ("users/<int:user_id>/erase/", users.erase, "user_erase"),
    ("sessions/", sessions.browse, "sessions"),
    ("sessions/<int:session_id>/", sessions.show, "session"),
    ("sessions/<int:session_id>/reveal/", sessions.reveal, "session_reveal"),
    ("sessions/<int:session_id>/erase/", sessions.erase, "session_erase"),
    ("approvals/", activity.waiting_approvals, "approvals"),
    ("failures/", activity.failed_turns, "failures"),
    ("audit/", audit.browse, "audit"),
    ("audit/verify/", audit.verify, "audit_verify"),
    ("audit/export/", audit.export, "audit_export"),
    ("erasures/", audit.erasures, "erasures"),
    ("erasures/<int:erasure_id>/", audit.receipt, "receipt"),
    ("pruning/", pruning.browse, "pruning"),
    ("pruning/run/", pruning.run, "pruning_run"),
    ("operators/", operators.browse, "operators"),
    ("operators/grant/", operators.grant, "role_grant"),
    ("operators/<int:grant_id>/revoke/", operators.revoke, "role_revoke"),
]

# A title, an icon, a route, and the role that it takes in all tenants, if any.
_MENU: dict[str, list[tuple[str, str, str, str | None]]] = {
    "": [("Dashboard", "dashboard", "index", None)],
    "Data": [
        ("Tenants", "domain", "tenants", None),
        ("End users", "group", "users", None),
        ("Sessions", "forum", "sessions", None),
        ("Waiting approvals", "pending_actions", "approvals", None),
        ("Failed turns", "error", "failures", None),
    ],
    "Governance": [
        ("Audit log", "verified_user", "audit", None),
        ("Erasures", "receipt_long", "erasures", None),
        ("Pruning", "mop", "pruning", Role.VIEWER),
        ("Operators", "badge", "operators", Role.ADMINISTRATOR),
    ],
}


class Site(ThemedSite):
    # No project sets this, so a project's own UNFOLD setting does not reach these pages.
    settings_name = "AGENTHOST_UNFOLD"

    def get_urls(self) -> list[URLResolver | URLPattern]:
        logout = LogoutView.as_view(next_page=f"{self.name}:login")
        return [
            path("login/", _if_serving(self._login), name="login"),
            path("logout/", logout, name="logout"),
            *(path(route, _if_serving(self._guarded(view)), name=name) for route, view, name in ROUTES),
        ]

    def has_permission(self, request: HttpRequest) -> bool:
        return getattr(request, "operator", None) is not None

    def get_sidebar_list(self, request: Visit) -> list[dict[str, Any]]:
        def item(title: str, icon: str, route: str, role: str | None) -> dict[str, Any]:
            link = pages.url(route)
            active = request.path == link if route == "index" else request.path.startswith(link)
            allowed = role is None or request.operator.may(role)
            return {"title": title, "icon": icon, "link": link, "active": active, "has_permission": allowed}

        return [{"title": title, "items": [item(*one) for one in items]} for title, items in _MENU.items()]

    def each_context(self, request: HttpRequest) -> dict[str, Any]:
        # Sends the `admin:` links in unfold's templates to this site.
        request.current_app = self.name
        return {
            **super().each_context(request),
            "site_title": "agenthost",
            "site_header": "agenthost",
            "site_subheader": "Hosted mode" if conf().hosted else "Local mode",
            "site_symbol": "shield_person",
            "site_url": None,
            "styles": [static("agenthost/admin.css")],
            "site_favicons": [{"rel": "icon", "href": static("agenthost/icon.svg")}],
        }

    def _login(self, request: HttpRequest) -> HttpResponseBase:
        return logins.Login.as_view(extra_context={**self.each_context(request), "title": "Log in"})(request)

    def _guarded(self, view: View) -> View:
        @wraps(view)
        def gate(request: Any, **ids: int) -> HttpResponseBase:
            request.operator = operator_of(request.user)
            if request.operator is None:
                return redirect_to_login(request.get_full_path(), pages.url("login"))
            if logins.AUDITED not in request.session:  # They logged in elsewhere in the project.
                logins.audit_login(request)
            try:
                return view(request, **ids)
            except Http404:
                text = "It does not exist, was erased, or belongs to a tenant in which you have no role."
                return pages.render(request, "notice", "Not found", status=404, text=text)
            except PermissionDenied as denial:
                return pages.render(request, "notice", "Not allowed", status=403, text=str(denial))

        # A project's ATOMIC_REQUESTS would turn an erasure's batches into one long transaction.
        return non_atomic_requests(never_cache(csrf_protect(gate)))


def _if_serving(view: View) -> View:
    @wraps(view)
    def checked(request: Any, **ids: int) -> HttpResponseBase:
        # Not one of the admin's pages, whose menu would go by roles that may have been revoked.
        if problem := state().problem:
            return HttpResponse(problem, "text/plain; charset=utf-8", status=503)
        return view(request, **ids)

    return checked


site = Site(pages.NAMESPACE)
