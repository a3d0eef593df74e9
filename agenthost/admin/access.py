"""What an operator may see and do. A row outside their tenants and a missing row give the same 404."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from django.contrib.admin import AdminSite
from django.core.exceptions import PermissionDenied
from django.db.models import Model, Q, QuerySet
from django.http import Http404, HttpRequest
from django.shortcuts import get_object_or_404

from agenthost.governance import operators
from agenthost.models import Grant
from sessions_app.models import Tenant

Row = TypeVar("Row", bound=Model)
Role = Grant.Role
_RANKS: dict[str, int] = {role: rank for rank, role in enumerate(Grant.RANKS, 1)}


@dataclass(frozen=True)
class Operator:
    actor: str
    # The highest rank by tenant id. The key None stands for every tenant.
    ranks: dict[int | None, int]
    # The tenants in which they were granted the reviewer role. Only the inbox looks at these.
    reviews: frozenset[int | None] = frozenset()

    def may(self, role: str, tenant_id: int | None = None) -> bool:
        """Whether they have the role in this tenant, or with None, in all tenants."""
        if role == Role.REVIEWER:
            return bool(self.reviews & {None, tenant_id}) or self.may(Role.ADMINISTRATOR, tenant_id)
        return max(self.ranks.get(None, 0), self.ranks.get(tenant_id, 0)) >= _RANKS[role]

    def require(self, role: str, tenant_id: int | None = None) -> None:
        if not self.may(role, tenant_id):
            where = "this tenant" if tenant_id else "all tenants"
            raise PermissionDenied(f"This needs the {role} role for {where}.")

    @property
    def sees_all(self) -> bool:
        return None in self.ranks

    def within(self, rows: QuerySet[Row], tenant_field: str = "tenant_id") -> QuerySet[Row]:
        """Only those rows that belong to the operator's tenants."""
        return rows if self.sees_all else rows.filter(**{f"{tenant_field}__in": list(self.ranks)})

    @cached_property
    def tenants(self) -> dict[str, Tenant]:
        """The tenants that a grant names, by name, which is how the audit log refers to them."""
        return {row.name: row for row in Tenant.objects.filter(id__in=[key for key in self.ranks if key])}

    def may_by_name(self, role: str, tenant: str) -> bool:
        return self.may(role) or (tenant in self.tenants and self.may(role, self.tenants[tenant].id))

    def within_named(self, rows: QuerySet[Row], time_field: str) -> QuerySet[Row]:
        """For rows that name their tenant. One that names none, such as a login, needs all tenants."""
        if self.sees_all:
            return rows
        # An erased tenant's name can be taken again, and its rows are not the new tenant's.
        own = [Q(tenant=name, **{f"{time_field}__gte": row.created_at}) for name, row in self.tenants.items()]
        return rows.filter(Q(*own, _connector=Q.OR)) if own else rows.none()


class AdminRequest(HttpRequest):
    """A request that the site has let in."""

    admin_site: AdminSite
    operator: Operator


def actor_of(account: Any) -> str:
    return f"operator:{account.get_username()}"


def operator_of(account: Any) -> Operator | None:
    """None unless this is an active staff account with a role. A superuser administers all tenants."""
    if not operators.can_log_in(account):
        return None
    if operators.is_superuser(account):
        return Operator(actor_of(account), {None: _RANKS[Role.ADMINISTRATOR]})
    grants = Grant.objects.filter(account_id=account.pk)
    ranks = {grant.tenant_id: _RANKS[grant.role] for grant in grants if grant.role in _RANKS}
    reviews = frozenset(grant.tenant_id for grant in grants if grant.role == Role.REVIEWER)
    return Operator(actor_of(account), ranks, reviews) if grants else None


def chosen_tenant(request: AdminRequest, among: QuerySet[Tenant] | None = None) -> Tenant | None:
    """The tenant that `?tenant=` narrows a page to."""
    own = request.operator.within(Tenant.objects.all(), "id") if among is None else among
    return get_object_or_404(own, id=query_number(request, "tenant")) if "tenant" in request.GET else None


def query_number(request: HttpRequest, name: str, default: int = 0) -> int:
    return whole_number(request.GET.get(name, str(default)))


def whole_number(text: str) -> int:
    """A number in an address. Anything else, or one too large for a database, is not found."""
    if not (text.isascii() and text.isdigit() and len(text) <= 16):
        raise Http404
    return int(text)
