"""Who has which role. Only those who administer all tenants come here."""

from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import Case, IntegerField, Q, When
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.utils.html import format_html

from agenthost.admin import links, pages
from agenthost.admin.access import AdminRequest, Role
from agenthost.admin.base import ScopedAdmin
from agenthost.admin.columns import badge, column, link, moment
from agenthost.admin.filters import TenantFilter, choice_filter
from agenthost.admin.forms import GrantForm
from agenthost.admin.theme import PRIMARY, ThemedForm, action
from agenthost.governance import roles
from agenthost.models import Grant
from agenthost.server.startup import is_standalone
from sessions_app.models import Tenant

Account: Any = get_user_model()
_BY_NAME = "place_by_name"
_ROLES = {role.value: (str(role.label), Q(role=role)) for role in Role}


def _account(grant: Grant) -> str:
    state = "" if grant.account.is_active else badge("inactive")
    return format_html("<strong><bdi>{}</bdi></strong> {}", grant.account.get_username(), state)


class GrantAdmin(ScopedAdmin):
    title, url_prefix, icon, role = "Operators", "operators", "badge", Role.ADMINISTRATOR
    intro = (
        "A viewer sees metadata, an auditor may reveal content, and an administrator may act. "
        "A reviewer only decides approvals."
    )
    empty = ("No roles are granted", "A superuser needs none.")
    list_before_template = "agenthost/admin/parts/superusers.html"
    list_display = ["name", "role_name", "tenant_name", "last_login", "state"]
    list_select_related = ["tenant"]
    list_filter = [TenantFilter, choice_filter("role", "Role", _ROLES)]
    search_fields, search_help_text = ["account"], "Account name"
    sortable_by = ["name", "role_name", "tenant_name"]
    actions_list, actions_detail = ["grant"], ["revoke"]

    name = column("Account", _account, _BY_NAME)
    role_name = column("Role", Grant.get_role_display, "role")
    tenant_name = column("Tenant", lambda row: row.tenant or "All tenants", "tenant__name")
    last_login = column("Last login", lambda row: moment(row.account.last_login))
    state = column("", lambda row: link("Revoke", links.url(row, "revoke")))

    def get_queryset(self, request: AdminRequest) -> Any:
        ids = list(roles.accounts_with_grants().values_list("pk", flat=True))
        places = (When(account_id=one, then=place) for place, one in enumerate(ids))
        grants = super().get_queryset(request).filter(account_id__in=ids).prefetch_related("account")
        return grants.annotate(place_by_name=Case(*places, default=0, output_field=IntegerField()))

    def get_ordering(self, request: AdminRequest) -> list[str]:
        return [_BY_NAME]

    def get_search_results(self, request: AdminRequest, queryset: Any, term: str) -> tuple[Any, bool]:
        named = roles.accounts_with_grants().filter(**{f"{Account.USERNAME_FIELD}__icontains": term.strip()})
        found = list(named.values_list("pk", flat=True)) if term.strip().isprintable() else []
        return queryset.filter(account_id__in=found), False

    def superusers(self) -> Any:
        # A user model without PermissionsMixin has no such column.
        has_superusers = any(field.name == "is_superuser" for field in Account._meta.fields)
        return Account._default_manager.filter(is_superuser=True) if has_superusers else []

    @action(description="Grant a role", permissions=["administer"], variant=PRIMARY)
    def grant(self, request: AdminRequest) -> HttpResponseBase:
        def act(account: str, role: str, tenants: list[Tenant | None]) -> HttpResponse | str:
            name, actor = Account.normalize_username(account), request.operator.actor
            password = roles.grant_by_name(name, role, tenants, actor=actor, create=is_standalone())
            if not password:
                return f"{name} now has the {role} role."
            text = f"It is the password of the new account {name}, who can change it after logging in."
            return pages.render(request, "secret", "New operator", self, secret=password, text=text)

        text = (
            "A viewer sees metadata. An auditor may also reveal content. An administrator may also "
            "export, erase, hold, and change keys and policy. A reviewer sees and decides the approvals "
            "that need one, and can have one of the other roles too. "
        ) + (
            "A new name makes a new account." if is_standalone() else "Name a staff account of this project."
        )
        return pages.confirm(request, GrantForm, act, self, "Grant a role", text, button="Grant role")

    @action(permissions=["administer"])
    def revoke(self, request: AdminRequest, object_id: str) -> HttpResponseBase:
        row = self.load(request, object_id)

        def act() -> str:
            roles.revoke(row, actor=request.operator.actor)
            return "The role is revoked."

        name = row.account.get_username()
        text = f"{name} stops being {row} at once. An account with no role cannot log in here."
        return pages.confirm(request, ThemedForm, act, self, "Revoke role", text, danger=True)
