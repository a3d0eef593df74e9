"""End users: what is held on one, who has looked at it, and each action on them."""

from collections.abc import Callable
from functools import partial

from django.contrib import messages
from django.db.models import Count, Max
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect

from agenthost.admin import activity, altered, audit, items, pages, sessions
from agenthost.admin.access import Role, Visit, chosen_tenant, load_user
from agenthost.admin.forms import EraseForm, ReasonForm
from agenthost.governance import downloads, erasure, holds, policy
from agenthost.governance.export import export_user
from checkpoints_app.models import Checkpoint
from sessions_app.models import Approval, EndUser, Item, Memory, Session, Turn
from sessions_app.scopes import Owner, across_users
from sessions_app.stores import memory

SHOWN = 5
_HELD = {
    "Sessions": Session,
    "Turns": Turn,
    "Items": Item,
    "Approvals": Approval,
    "Checkpoints": Checkpoint,
    "Memories": Memory,
}
_STATES = {"held": {"held_since__isnull": False}, "suspended": {"suspended": True}}


@across_users()
def browse(request: Visit) -> HttpResponse:
    tenant, state = chosen_tenant(request), request.GET.get("state", "")
    rows = EndUser.objects.filter(**_STATES.get(state, {})).select_related("tenant").order_by("-id")
    page = pages.page_of(request, rows.filter(tenant=tenant) if tenant else request.operator.within(rows))
    theirs = Session.objects.filter(end_user__in=page.rows).values("end_user_id")
    used = {row["end_user_id"]: row for row in theirs.annotate(sessions=Count("*"), last=Max("active_at"))}
    listed = [(user, used.get(user.id)) for user in page.rows]
    return pages.render(
        request, "users", "End users", pages.trail_to(tenant), page=page, rows=listed, state=state
    )


@across_users()
def show(request: Visit, user_id: int) -> HttpResponse:
    user = load_user(request, user_id)
    owner = user.as_owner()
    looks = audit.visible(request).filter(subject=user.id, action__in=audit.LOOKS)
    return pages.render(
        request,
        "user",
        str(user),
        pages.trail_to(user.tenant),
        person=user,
        held={name: model.objects.of(owner).count() for name, model in _HELD.items()},
        sessions=sessions.of_user(user)[:SHOWN],
        actions=items.entries(owner, list(activity.actions(user)[:SHOWN]), revealed=False),
        looks=audit.lines(request, list(looks[:SHOWN])),
        may_reveal=request.operator.may(Role.AUDITOR, user.tenant_id),
        may_act=request.operator.may(Role.ADMINISTRATOR, user.tenant_id),
    )


def reveal_memory(request: Visit, user_id: int) -> HttpResponseBase:
    user = load_user(request, user_id, Role.AUDITOR)

    def act(reason: str) -> HttpResponse:
        sessions.record_reveal(request, user, reason, memory=True)
        with across_users():
            rows = list(Memory.objects.filter(end_user=user).order_by("agent", "-updated_at"))
        values = [(row, *_key_and_value(user.as_owner(), row)) for row in rows]
        return pages.render(request, "memory", "Memory", pages.trail_to(user), rows=values)

    explanation = (
        "Shows what agents remember of this person across sessions. Others will see that you looked."
    )
    return _ask(request, user, act, "Reveal memory", explanation, "Reveal")


def export(request: Visit, user_id: int) -> HttpResponseBase:
    user = load_user(request, user_id, Role.ADMINISTRATOR)

    def act(reason: str) -> HttpResponseBase:
        chunks = export_user(user.as_owner(), actor=request.operator.actor, reason=reason)
        return downloads.attachment(request, chunks, f"end-user-{user.id}.zip")

    explanation = "Downloads a zip file of all that is held on this person, content included."
    return _ask(request, user, act, "Export", explanation, "Download")


def place_hold(request: Visit, user_id: int) -> HttpResponseBase:
    explanation = (
        "While the hold lasts, nothing of this person's is erased, expired or pruned. "
        "What they delete is hidden from them and kept."
    )
    return _change(request, user_id, holds.place, "Place legal hold", explanation, "The hold is in place.")


def release_hold(request: Visit, user_id: int) -> HttpResponseBase:
    explanation = "What the person deleted during the hold is destroyed, and retention applies again."
    return _change(
        request, user_id, holds.release, "Release legal hold", explanation, "The hold is released."
    )


def suspend(request: Visit, user_id: int) -> HttpResponseBase:
    action = partial(policy.suspend_user, suspended=True)
    explanation = "Their requests are refused until you lift the suspension. Their data stays."
    return _change(request, user_id, action, "Suspend", explanation, "This person is suspended.")


def unsuspend(request: Visit, user_id: int) -> HttpResponseBase:
    action = partial(policy.suspend_user, suspended=False)
    explanation = "Their requests are served again."
    return _change(request, user_id, action, "Lift suspension", explanation, "The suspension is lifted.")


def erase(request: Visit, user_id: int) -> HttpResponseBase:
    user = load_user(request, user_id, Role.ADMINISTRATOR)

    def act(reason: str) -> HttpResponse:
        receipt = erasure.erase_user(user.as_owner(), actor=request.operator.actor, reason=reason)
        return redirect(pages.url("receipt", receipt.pk))

    return pages.ask(
        request,
        partial(EraseForm, "erase"),
        act,
        title="Erase person",
        trail=pages.trail_to(user),
        explanation=f"Deletes every session, approval, checkpoint and memory of {user} for good, and stops "
        "their running turns. You get a receipt. The audit log keeps its entries, which do not name them.",
        button="Erase for good",
        danger=True,
    )


def _key_and_value(owner: Owner, row: Memory) -> list[str]:
    with altered.tolerating(owner):
        return [items.pretty(part) for part in memory.opened(owner, row)]
    return [altered.NOTE, ""]


def _change(
    request: Visit, user_id: int, action: Callable[..., object], title: str, explanation: str, done: str
) -> HttpResponseBase:
    user = load_user(request, user_id, Role.ADMINISTRATOR)

    def act(reason: str) -> HttpResponse:
        action(user.as_owner(), actor=request.operator.actor, reason=reason)
        messages.success(request, done)
        return redirect(pages.url("user", user.id))

    return _ask(request, user, act, title, explanation, title)


def _ask(
    request: Visit,
    user: EndUser,
    act: Callable[..., HttpResponseBase],
    title: str,
    explanation: str,
    button: str,
) -> HttpResponseBase:
    trail = pages.trail_to(user)
    return pages.ask(
        request, ReasonForm, act, title=title, trail=trail, explanation=explanation, button=button
    )
