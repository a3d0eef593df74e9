"""End users: what is held on one, who has looked at it, and each action on them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.contrib.admin.views.main import PAGE_VAR
from django.db.models import Count, Max, Q
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.urls import URLPattern, path

from agenthost import tasks
from agenthost.admin import actions, audit_entries, files, holds, items, memories, pages, sessions
from agenthost.admin.access import AdminRequest, Role, query_number
from agenthost.admin.base import ScopedAdmin, users_named
from agenthost.admin.columns import column, link_and_states, moment, number
from agenthost.admin.filters import TenantFilter, choice_filter, narrow
from agenthost.admin.forms import ReasonForm
from agenthost.admin.paging import PAGE_SIZE, CappedPaginator
from agenthost.admin.theme import action
from agenthost.governance import downloads, erasure, policy
from agenthost.governance.export import export_user
from agenthost.governance.holds import in_place
from checkpoints_app.models import Checkpoint
from sessions_app.models import Action, Approval, Item, Memory, Session, StoredFile, Turn
from sessions_app.scopes import across_users

LATEST = 5
_COUNTED = (Session, Turn, Item, Approval, Action, Checkpoint, Memory, StoredFile)
_STATES = {"held": ("Under hold", Q(held_since__isnull=False)), "suspended": ("Suspended", Q(suspended=True))}
# A form's title and text, and what it says when it has changed something and when it has not.
_SUSPENDING = {
    True: (
        "Suspend",
        "Their requests are refused until you lift the suspension. Their data stays.",
        "This person is suspended.",
        "This person was already suspended.",
    ),
    False: (
        "Lift suspension",
        "Their requests are served again.",
        "The suspension is lifted.",
        "This person was not suspended.",
    ),
}


class EndUserAdmin(ScopedAdmin):
    title, url_prefix, icon = "End users", "users", "group"
    intro = "To find a person by the start of their id or of their account's name, use the search at the top."
    empty = (
        "No end users",
        "A person appears with the first request that names them in x-agent-user-id. "
        "For sample traffic in local mode, run:",
        "agenthost demo",
    )
    list_display = ["person", "tenant", "session_count", "first_seen", "last_active"]
    list_select_related = ["tenant"]
    list_filter = [TenantFilter, choice_filter("state", "State", _STATES, rare=True)]
    search_fields, search_help_text = ["user_id"], "User id"
    ordering, sortable_by = ["-id"], ["first_seen"]
    actions_detail = ["agent_actions", "memory", "export", "hold", "release", "suspend", "unsuspend", "erase"]

    person = column("End user", link_and_states)
    session_count = column("Sessions", lambda row: number(row.activity.get("sessions")))
    first_seen = column("First seen", lambda row: moment(row.created_at), "id")
    last_active = column("Last active", lambda row: moment(row.activity.get("last")))

    def get_urls(self) -> list[URLPattern]:
        def route(rest: str, name: str, page: Callable[..., Any], role: str | None) -> Any:
            def view(request: AdminRequest, object_id: str, **ids: str) -> Any:
                return page(request, self.load(request, object_id, role), **ids)

            guarded = self.admin_site.admin_view(view)
            return path(f"<object_id>/files/{rest}", guarded, name=f"sessions_app_enduser_{name}")

        return [
            route("", "files", files.list_page, None),
            route("<file_id>/", "file", files.file_page, Role.AUDITOR),
            route("<file_id>/content/", "file_content", files.content, Role.AUDITOR),
            *super().get_urls(),
        ]

    def search_condition(self, term: str) -> Q:
        return Q(id__in=users_named(term))

    def prepare_rows(self, request: AdminRequest, rows: list[Any]) -> None:
        theirs = Session.objects.filter(end_user__in=rows).values("end_user_id")
        found = {
            row["end_user_id"]: row for row in theirs.annotate(sessions=Count("*"), last=Max("active_at"))
        }
        for user in rows:
            user.activity = found.get(user.id, {})

    @across_users()
    def detail_view(self, request: AdminRequest, object_id: str) -> HttpResponse:
        user, operator = self.load(request, object_id), request.operator
        owner = user.as_owner()
        counts = {model._meta.verbose_name_plural: model.objects.of(owner).count() for model in _COUNTED}
        entries = audit_entries.visible(operator).filter(subject=user.id).order_by("-id")
        looks = narrow(entries.filter(action__in=audit_entries.LOOKS), Q(subject=user.id))
        suspension = narrow(entries.filter(action="user.suspend"), Q(subject=user.id))
        calls = items.other_calls(user)
        return pages.render(
            request,
            "user",
            str(user),
            user.tenant,
            person=user,
            counts=counts.items(),
            totals=counts | {"looks": looks.count(), "calls": CappedPaginator(calls).total},
            holds=in_place(user),
            suspension=audit_entries.describe(operator, list(suspension[:1])) if user.suspended else [],
            sessions=sessions.latest(end_user=user)[:LATEST],
            actions=actions.latest(user, LATEST),
            calls=items.entries(owner, list(calls[:LATEST]), revealed=False),
            looks=audit_entries.describe(operator, list(looks[:PAGE_SIZE])),
            may_reveal=operator.may(Role.AUDITOR, user.tenant_id),
            may_act=operator.may(Role.ADMINISTRATOR, user.tenant_id),
        )

    @action(url_path="actions")
    @across_users()
    def agent_actions(self, request: AdminRequest, object_id: str) -> HttpResponse:
        user, current = self.load(request, object_id), query_number(request, PAGE_VAR, 1)
        page = CappedPaginator(items.other_calls(user), current).page(current)
        entries = items.entries(user.as_owner(), list(page), revealed=False)
        done = actions.latest(user, PAGE_SIZE) if current == 1 else []
        totals = {"actions": Action.objects.filter(end_user=user).count()}
        context: dict[str, Any] = {"page": page, "actions": done, "calls": entries, "totals": totals}
        return pages.render(request, "actions", "What agents did", user, person=user, **context)

    @action()
    def memory(self, request: AdminRequest, object_id: str) -> HttpResponseBase:
        return memories.page(request, self.load(request, object_id, Role.AUDITOR))

    @action()
    def export(self, request: AdminRequest, object_id: str) -> HttpResponseBase:
        user = self.load(request, object_id, Role.ADMINISTRATOR)

        def act(reason: str) -> HttpResponseBase:
            chunks = export_user(user.as_owner(), actor=request.operator.actor, reason=reason)
            return downloads.attachment(request, chunks, f"end-user-{user.id}.zip")

        text = (
            "Downloads a zip file of all that is held on this person, content included. "
            "It leaves out operators' names and the reasons that they gave."
        )
        return pages.confirm(request, ReasonForm, act, user, "Export", text, button="Download")

    @action()
    def hold(self, request: AdminRequest, object_id: str) -> HttpResponseBase:
        return holds.place(request, self.load(request, object_id, Role.ADMINISTRATOR))

    @action()
    def release(self, request: AdminRequest, object_id: str) -> HttpResponseBase:
        return holds.release(request, self.load(request, object_id, Role.ADMINISTRATOR))

    @action()
    def suspend(self, request: AdminRequest, object_id: str) -> HttpResponseBase:
        return self._suspend(request, object_id, True)

    @action()
    def unsuspend(self, request: AdminRequest, object_id: str) -> HttpResponseBase:
        return self._suspend(request, object_id, False)

    @action()
    def erase(self, request: AdminRequest, object_id: str) -> HttpResponseBase:
        user = self.load(request, object_id, Role.ADMINISTRATOR)
        text = (
            f"Deletes every session, approval, action, checkpoint, file and memory of {user} for good, and "
            "stops their running turns. You get a receipt. The audit log keeps its entries, under a number. "
            "The reasons that were given in those are erased, and only the reason that you give here is kept."
        )
        if user.suspended:
            text += (
                " This person is suspended, and stays so: a keyed digest of their user id is kept for that, "
                "until you lift the suspension on the receipt."
            )
        if user.held_since:
            text += " A legal hold blocks this erasure. Release it first."
        erase = partial(erasure.erase_user, user.as_owner(), later=tasks.erase_later)
        changed = Q(subject=user.id, action="user.suspend")
        return pages.confirm_erasure(request, erase, user, "Erase person", text, stale_after=changed)

    def _suspend(self, request: AdminRequest, object_id: str, suspended: bool) -> HttpResponseBase:
        user = self.load(request, object_id, Role.ADMINISTRATOR)
        title, text, done, needless = _SUSPENDING[suspended]

        def act(reason: str) -> str:
            changed = policy.suspend_user(
                user.as_owner(), suspended, actor=request.operator.actor, reason=reason
            )
            return done if changed else needless

        # Somebody may have suspended them again, for another reason.
        stale_after = None if suspended else Q(subject=user.id, action="user.suspend")
        return pages.confirm(request, ReasonForm, act, user, title, text, stale_after=stale_after)
