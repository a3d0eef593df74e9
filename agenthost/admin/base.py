"""What every `ModelAdmin` here shares: the operator's scope, no stock writes, and lists that stay cheap."""

from typing import Any

from django.contrib.admin import ShowFacets
from django.contrib.admin.views.main import ORDER_VAR, PAGE_VAR, ChangeList
from django.db.models import Q, QuerySet
from django.http import Http404, HttpResponse
from django.urls import URLPattern, path

from agenthost.admin import filters, links, names, pasted
from agenthost.admin.access import AdminRequest, Role, query_number, whole_number
from agenthost.admin.paging import PAGE_SIZE, CappedPaginator
from agenthost.admin.theme import ModelAdmin
from sessions_app.database import outside_transactions
from sessions_app.models import EndUser
from sessions_app.scopes import across_users


class IndexedChangeList(ChangeList):
    """Takes from the query string only the filters and orders that the list offers."""

    model_admin: Any
    filter_specs: Any

    def get_filters_params(self, params: Any = None) -> dict[str, Any]:
        specs = self.model_admin.list_filter
        offered = {name for spec in specs for name in (spec.parameter_name, *spec.other_parameters)}
        return {name: value for name, value in super().get_filters_params(params).items() if name in offered}

    def get_ordering(self, request: Any, queryset: Any) -> Any:
        # Django applies `sortable_by` only to the headers, and no index serves two columns.
        wanted = self.params.pop(ORDER_VAR, "").partition(".")[0]
        offered = [str(self.list_display.index(name)) for name in self.sortable_by or ()]
        if wanted.removeprefix("-") in offered:
            self.params[ORDER_VAR] = wanted
        return super().get_ordering(request, queryset)

    def get_queryset(self, request: Any, exclude_parameters: Any = None) -> Any:
        rows = self.apply_select_related(super().get_queryset(request, exclude_parameters))
        self.problem = next(filter(None, (spec.fault() for spec in self.filter_specs)), "")
        return rows.none() if self.problem else rows.defer(*self.model_admin.list_defer)

    def get_results(self, request: Any) -> None:
        super().get_results(request)
        self.page = self.paginator.page(self.page_num)
        self.result_list = list(self.result_list)
        names.show(self.result_list)
        self.model_admin.prepare_rows(request, self.result_list)
        names.show(self.result_list)  # Those that it has loaded.


class ScopedAdmin(ModelAdmin):  # type: ignore[misc]
    """A read-only list of the operator's rows. Every change is an action that calls `governance`."""

    title: str
    url_prefix: str
    icon: str
    # Set for a model's second list, since Django names a list's address after its model.
    url_name = ""
    # The role that the list needs in all tenants. Without one, it shows the rows of the operator's tenants.
    role: str | None = None
    tenant_field = "tenant_id"
    # A line above the list, and what an empty list says: a heading, a text and a command to try.
    intro = ""
    empty: tuple[str, ...] = ()
    list_defer: tuple[str, ...] = ()

    actions = None
    change_list_template = "agenthost/admin/change_list.html"
    list_display_links = None
    list_max_show_all = 0
    list_per_page = PAGE_SIZE
    show_facets = ShowFacets.NEVER
    show_full_result_count = False

    def get_urls(self) -> list[URLPattern]:
        if self.url_name:
            return [path("", self.admin_site.admin_view(self.changelist_view), name=self.url_name)]
        # Django's own forms would write past `governance` and the audit log, and keep user ids in LogEntry.
        name = f"{self.opts.app_label}_{self.opts.model_name}"
        stock = {None, *(f"{name}_{view}" for view in ("add", "change", "delete", "history"))}
        urls = [url for url in super().get_urls() if url.name not in stock]
        for url in urls:  # The site's mark is hidden behind Django's wrapper.
            url.callback = outside_transactions(url.callback)
        if hasattr(self, "detail_view"):
            view = self.admin_site.admin_view(self.detail_view)
            urls.append(path("<object_id>/", view, name=f"{name}_change"))
        return urls

    def list_url(self) -> str:
        return links.named(self.url_name) if self.url_name else links.url(self.model)

    def has_view_permission(self, request: AdminRequest, obj: Any = None) -> bool:
        return request.operator.may(self.role) if self.role else bool(request.operator.ranks)

    def has_administer_permission(self, request: AdminRequest, obj: Any = None) -> bool:
        return request.operator.may(Role.ADMINISTRATOR)

    def has_change_permission(self, request: AdminRequest, obj: Any = None) -> bool:
        return False

    has_add_permission = has_delete_permission = has_change_permission

    def get_queryset(self, request: AdminRequest) -> QuerySet[Any]:
        return request.operator.within(self.model.objects.all(), self.tenant_field)

    def load(self, request: AdminRequest, object_id: str, role: str | None = None) -> Any:
        """One of the operator's rows, if they have this role in its tenant."""
        with across_users():
            rows = self.get_queryset(request).select_related(*self.list_select_related or [None])
            row = rows.filter(pk=whole_number(object_id)).first()
        if row is None:
            raise Http404
        if role:
            request.operator.require(role, getattr(row, self.tenant_field))
        names.show(row)
        return row

    @across_users()
    def changelist_view(self, request: AdminRequest, extra_context: Any = None) -> HttpResponse:
        response = super().changelist_view(request, extra_context)
        context = response.context_data
        parents = [spec.row for spec in context["cl"].filter_specs if spec.row]
        # A reviewer can choose a tenant whose page they cannot open.
        parents = [
            row for row in parents if request.operator.may(Role.VIEWER, getattr(row, "tenant_id", row.id))
        ] or [None]
        context |= {"title": self.title, "breadcrumbs": links.breadcrumbs(parents[-1])}
        rendered: HttpResponse = response.render()  # Now, since columns may read user data.
        return rendered

    def get_changelist(self, request: AdminRequest, **kwargs: Any) -> type[ChangeList]:
        return IndexedChangeList

    def get_paginator(self, request: AdminRequest, queryset: Any, per_page: int) -> CappedPaginator:
        return CappedPaginator(queryset, query_number(request, PAGE_VAR, 1))

    def get_search_results(self, request: AdminRequest, queryset: Any, term: str) -> tuple[Any, bool]:
        """Looks for the whole term, where Django would look for each word anywhere in each field."""
        if not term.strip():
            return queryset, False
        found = [self.search_condition(reading) for reading in pasted.readings(term)]
        return filters.narrow(queryset, Q(*found, _connector=Q.OR)) if found else queryset.none(), False

    def search_condition(self, term: str) -> Q:
        return Q(*[(field, term) for field in self.search_fields], _connector=Q.OR)

    def prepare_rows(self, request: AdminRequest, rows: list[Any]) -> None:
        """Add to a page's rows what their columns need, with one query for all of them."""


def users_named(term: str) -> list[int]:
    """For a search. Beside an OR, PostgreSQL uses an index for a list of ids, but not for a join."""
    conditions = (Q(user_id=term), names.matching(term))
    return [one for which in conditions for one in EndUser.objects.filter(which).values_list("id", flat=True)]
