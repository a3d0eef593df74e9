"""The admin site: its routes, who is let in, and its menu. It is separate from any project's own."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import LogoutView, redirect_to_login
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect
from django.templatetags.static import static
from django.urls import URLPattern, URLResolver, include, path, reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_protect

from agenthost.admin import dashboard, expired, links, logins, pages, search, submissions
from agenthost.admin.access import AdminRequest, operator_of
from agenthost.admin.actions import ActionAdmin
from agenthost.admin.answers import FeedbackAdmin, ToolFailureAdmin
from agenthost.admin.approvals import ApprovalAdmin
from agenthost.admin.audit import AuditEntryAdmin
from agenthost.admin.erasures import ErasureAdmin
from agenthost.admin.keys import ApiKeyAdmin
from agenthost.admin.operators import GrantAdmin
from agenthost.admin.prices import PriceAdmin
from agenthost.admin.pruning import PruneRunAdmin
from agenthost.admin.removals import RemovalAdmin
from agenthost.admin.sessions import SessionAdmin
from agenthost.admin.tenants import TenantAdmin
from agenthost.admin.theme import ThemedSite
from agenthost.admin.turns import TurnAdmin, UnfinishedTurnAdmin
from agenthost.admin.usage import UsageAdmin
from agenthost.admin.users import EndUserAdmin
from agenthost.admin.webhooks import DeliveryAdmin, WebhookAdmin
from agenthost.models import Erasure, Grant
from agenthost.runtime import gate
from checkpoints_app.models import PruneRun, Removal
from sessions_app.conf import conf
from sessions_app.database import outside_transactions
from sessions_app.models import (
    Action,
    ApiKey,
    Approval,
    AuditEntry,
    Delivery,
    EndUser,
    Feedback,
    Price,
    Session,
    Tenant,
    Turn,
    UserUsage,
    Webhook,
)

View = Callable[..., HttpResponseBase]

# The lists, under their headings in the menu.
MENU: dict[str, dict[Any, Any]] = {
    "Data": {
        Tenant: TenantAdmin,
        ApiKey: ApiKeyAdmin,
        EndUser: EndUserAdmin,
        Session: SessionAdmin,
        Turn: UnfinishedTurnAdmin,
        Action: ActionAdmin,
        Approval: ApprovalAdmin,
        UserUsage: UsageAdmin,
        Price: PriceAdmin,
    },
    "Answers": {Feedback: FeedbackAdmin, Action: ToolFailureAdmin, Turn: TurnAdmin},
    "Events": {Webhook: WebhookAdmin, Delivery: DeliveryAdmin},
    "Governance": {
        AuditEntry: AuditEntryAdmin,
        Erasure: ErasureAdmin,
        PruneRun: PruneRunAdmin,
        Removal: RemovalAdmin,
        Grant: GrantAdmin,
    },
}
# All that an account reaches whose only role is reviewer.
_FOR_REVIEWERS = ("sessions_app_approval_changelist", "sessions_app_approval_change", "password_change")


class Site(ThemedSite):
    # No project sets this, so a project's own UNFOLD setting does not reach these pages.
    settings_name = "AGENTHOST_UNFOLD"
    # The lists of MENU, under their headings.
    lists: dict[str, list[Any]]

    def get_urls(self) -> list[URLResolver | URLPattern]:
        admins = [admin for group in self.lists.values() for admin in group]
        urls: list[URLResolver | URLPattern] = [
            path("", self.admin_view(dashboard.show), name="index"),
            path("login/", login_not_required(outside_transactions(_if_serving(self.login))), name="login"),
            path("logout/", LogoutView.as_view(next_page=f"{self.name}:login"), name="logout"),
            path("password/", self.admin_view(logins.change_password), name="password_change"),
            path("search/", self.admin_view(search.find), name="search"),
            *(path(f"{admin.url_prefix}/", include(admin.urls)) for admin in admins),
        ]
        expired.explain(urls)
        return urls

    def has_permission(self, request: HttpRequest) -> bool:
        return getattr(request, "operator", None) is not None

    def admin_view(self, view: Any, cacheable: bool = False) -> Any:
        @wraps(view)
        def guarded(request: Any, **ids: Any) -> Any:
            request.admin_site, request.operator = self, operator_of(request.user)
            if request.operator is None:
                return redirect_to_login(request.get_full_path(), f"{self.name}:login")
            if logins.AUDITED not in request.session:  # They logged in elsewhere in the project.
                logins.audit_login(request)
            try:
                if not request.operator.ranks and request.resolver_match.url_name not in _FOR_REVIEWERS:
                    return _turn_away_reviewer(request)
                return submissions.once(request, partial(view, request, **ids))
            except Http404:
                text = "It does not exist, was erased, or belongs to a tenant in which you have no role."
                return pages.render(request, "notice", "Not found", status=404, text=text)
            except PermissionDenied as denial:
                text = str(denial) or "This needs a higher role, or a role for all tenants."
                return pages.render(request, "notice", "Not allowed", status=403, text=text)

        # A project's ATOMIC_REQUESTS would turn an erasure's batches into one long transaction.
        return outside_transactions(_if_serving(never_cache(csrf_protect(guarded))))

    def login(self, request: HttpRequest, extra_context: Any = None) -> Any:
        return logins.Login.as_view(extra_context={**self.each_context(request), "title": "Log in"})(request)

    def get_app_list(self, request: HttpRequest, app_label: str | None = None) -> list[Any]:
        return []  # The menu replaces Django's index of apps.

    def get_sidebar_list(self, request: AdminRequest) -> list[dict[str, Any]]:
        def item(admin: Any) -> dict[str, Any]:
            link, allowed = admin.list_url(), admin.has_view_permission(request)
            shown = {"title": admin.title, "icon": admin.icon, "has_permission": allowed}
            return {**shown, "link": link, "active": request.path.startswith(link)}

        index = reverse(f"{self.name}:index")
        has_rank = bool(request.operator.ranks)
        home = {"title": "Dashboard", "icon": "dashboard", "has_permission": has_rank, "link": index}
        groups = {title: [item(admin) for admin in admins] for title, admins in self.lists.items()}
        groups = {"": [{**home, "active": request.path == index}], **groups}
        return [{"title": title, "items": items} for title, items in groups.items()]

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


def _turn_away_reviewer(request: Any) -> HttpResponse:
    if request.resolver_match.url_name == "index":
        return redirect(links.url(Approval))
    raise PermissionDenied("A reviewer sees only the approval inbox.")


def _if_serving(view: View) -> View:
    @wraps(view)
    def checked(request: Any, **ids: Any) -> HttpResponseBase:
        # Plain text, since the menu depends on roles, which a restore may have brought back.
        if problem := gate.state().problem:
            return HttpResponse(problem, "text/plain; charset=utf-8", status=503)
        return view(request, **ids)

    return checked


def _added(model: Any, admin_class: Any) -> Any:
    if site.is_registered(model):  # Django registers one list for each model.
        return admin_class(model, site)
    site.register(model, admin_class)
    return site.get_model_admin(model)


site = Site(links.NAMESPACE)
site.lists = {title: [_added(*pair) for pair in group.items()] for title, group in MENU.items()}
