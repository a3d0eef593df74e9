"""Who has which role. Only those who administer all tenants come here."""

from typing import Any

from django import forms
from django.contrib.auth import get_user_model
from django.core.exceptions import PermissionDenied
from django.db.models import Case, IntegerField, Q, When
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.template.loader import render_to_string
from django.urls import URLPattern, path

from agenthost.admin import links, operator_accounts, pages
from agenthost.admin.access import AdminRequest, Role
from agenthost.admin.base import ScopedAdmin
from agenthost.admin.columns import column, moment
from agenthost.admin.filters import TenantFilter, choice_filter
from agenthost.admin.theme import PRIMARY, ThemedForm, action
from agenthost.governance import lockouts, operators, roles
from agenthost.models import Grant
from sessions_app.models import Tenant

Account: Any = get_user_model()
_BY_NAME = "place_by_name"
_ROLES = {role.value: (str(role.label), Q(role=role)) for role in Role}


class GrantForm(ThemedForm):
    account = forms.CharField(max_length=150, label="Account name")
    role = forms.ChoiceField(choices=Role.choices)
    tenants = forms.CharField(help_text="Names with commas between, or * for all tenants, future ones too.")

    def clean_tenants(self) -> list[Tenant | None]:
        names = set(self.cleaned_data["tenants"].replace(",", " ").split())
        if names == {"*"}:
            return [None]
        if not names or "*" in names:
            raise forms.ValidationError("Give either the names of tenants, or only *.")
        found: list[Tenant | None] = list(Tenant.objects.filter(name__in=names).order_by("name"))
        if len(found) < len(names):
            unknown = ", ".join(sorted(names - {str(tenant) for tenant in found}))
            raise forms.ValidationError(f"There is no tenant called “{unknown}”.")
        return found


def _changes_of_roles(values: dict[str, Any]) -> Q:
    return operator_accounts.entries_about(values["account"], "role.grant", "role.revoke", "operator.delete")


def _part(name: str, **context: Any) -> str:
    return render_to_string(f"agenthost/admin/parts/{name}.html", context)


def _prepare(request: AdminRequest, accounts: list[Any], *, have_grants: bool) -> None:
    """Add to each account its lock, and what the operator may do to it."""
    locks = lockouts.minutes_left() if operators.are_own() else {}
    for account in accounts:
        account.locked_minutes = locks.get(account.get_username())
        account.offered = operator_accounts.offered(
            account,
            request.user,
            is_locked=bool(account.locked_minutes),
            has_role=have_grants or account.is_superuser,
        )


def _without_rows(request: AdminRequest) -> list[Any]:
    """The superusers and the accounts with no role, as far as the list's search and filters mean them."""
    accounts = operators.superusers() if request.GET.get("role", "") in ("", Role.ADMINISTRATOR) else []
    if not (request.GET.get("role") or request.GET.get("tenant")):
        granted = set(Grant.objects.values_list("account_id", flat=True))
        accounts += [one for one in operators.own_accounts() if not (one.is_superuser or one.pk in granted)]
    term = request.GET.get("q", "").strip().casefold()
    return [account for account in accounts if term in account.get_username().casefold()]


class GrantAdmin(ScopedAdmin):
    title, url_prefix, icon, role = "Operators", "operators", "badge", Role.ADMINISTRATOR
    intro = (
        "A viewer sees metadata, an auditor may reveal content, and an administrator may act. "
        "A reviewer only decides approvals."
    )
    empty = ("No roles are granted", "A superuser needs none.")
    list_before_template = "agenthost/admin/parts/accounts.html"
    list_display = ["name", "role_name", "tenant_name", "last_login", "state"]
    list_select_related = ["tenant"]
    list_filter = [TenantFilter, choice_filter("role", "Role", _ROLES)]
    search_fields, search_help_text = ["account"], "Account name"
    sortable_by = ["name", "role_name", "tenant_name"]
    actions_list, actions_detail = ["grant"], ["revoke"]

    name = column("Account", lambda row: _part("account", account=row.account), _BY_NAME)
    role_name = column("Role", Grant.get_role_display, "role")
    tenant_name = column("Tenant", lambda row: row.tenant or "All tenants", "tenant__name")
    last_login = column("Last login", lambda row: moment(row.account.last_login))
    state = column("", lambda row: _part("account_actions", offered=row.offered))

    def get_urls(self) -> list[URLPattern]:
        own = [
            path(f"accounts/<account_id>/{name}/", self.admin_site.admin_view(view), name=f"account-{name}")
            for name, view in operator_accounts.VIEWS.items()
        ]
        return [*own, *super().get_urls()]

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

    def changelist_view(self, request: AdminRequest, extra_context: Any = None) -> HttpResponse:
        _prepare(request, accounts := _without_rows(request), have_grants=False)
        return super().changelist_view(request, {"accounts": accounts})

    def prepare_rows(self, request: AdminRequest, rows: list[Any]) -> None:
        _prepare(request, [row.account for row in rows], have_grants=True)
        for row in rows:
            revoke = (
                [] if roles.objection_to_revoke(row, request.user) else [("Revoke", links.url(row, "revoke"))]
            )
            row.offered = revoke + row.account.offered

    @action(description="Grant a role", permissions=["administer"], variant=PRIMARY)
    def grant(self, request: AdminRequest) -> HttpResponseBase:
        def act(account: str, role: str, tenants: list[Tenant | None]) -> HttpResponse | str:
            said, password = roles.grant_by_name(
                account, role, tenants, actor=request.operator.actor, by=request.user
            )
            return (
                operator_accounts.show_password(request, "New operator", password, said) if password else said
            )

        text = (
            "A viewer sees metadata. An auditor may also reveal content. An administrator may also "
            "export, erase, hold, and change keys and policy. A reviewer sees and decides the approvals "
            "that need one, and can have one of the other roles too. "
        ) + (
            "A new name makes a new account, and an account that has lost all its roles gets a new password."
            if operators.are_own()
            else "Name a staff account of this project."
        )
        return pages.confirm(
            request,
            GrantForm,
            act,
            self,
            "Grant a role",
            text,
            button="Grant role",
            stale_after=_changes_of_roles,
        )

    @action(permissions=["administer"])
    def revoke(self, request: AdminRequest, object_id: str) -> HttpResponseBase:
        row = self.load(request, object_id)
        if why := roles.objection_to_revoke(row, request.user):
            raise PermissionDenied(why)

        def act() -> str:
            return roles.take_away(row, actor=request.operator.actor, by=request.user)

        text = f"{row.account.get_username()} stops being {row} at once. {roles.left_without(row)}"
        stale = operator_accounts.entries_about(row.account.get_username(), "role.grant")
        return pages.confirm(
            request, ThemedForm, act, self, "Revoke role", text, danger=True, stale_after=stale
        )
