"""The routes under /ops/v1/users."""

from typing import Any

from django.http.response import HttpResponseBase

from agenthost.api.base import query_choice
from agenthost.api.rendering import json_response
from agenthost.governance import downloads, erasure, holds, policy, users
from agenthost.governance.export import export_user
from agenthost.ops.calls import Call, receipt
from agenthost.protocol.errors import invalid
from sessions_app.models import EndUser, Memory, Session, Turn
from sessions_app.scopes import across_users


def list_all(call: Call) -> HttpResponseBase:
    after = call.request.GET.get("after", "")
    if "\0" in after:
        raise invalid("after", "holds a control character")
    with across_users():
        rows = EndUser.objects.filter(tenant=call.tenant, user_id__gt=after).order_by("user_id")
        if query_choice(call.request, "held", "false", "true") == "true":
            rows = rows.filter(held_since__isnull=False)
        return call.page([_user(row) for row in rows[: call.limit + 1]])


def retrieve(call: Call, user_id: str) -> HttpResponseBase:
    user = users.find(call.tenant, user_id)
    owner = user.as_owner()
    with across_users():
        counts = {
            "sessions": Session.objects.of(owner).count(),
            "turns": Turn.objects.of(owner).count(),
            "memories": Memory.objects.of(owner).count(),
        }
    return json_response(_user(user) | counts)


def erase(call: Call, user_id: str) -> HttpResponseBase:
    return receipt(erasure.erase_user(call.owner(user_id), **call.audited))


def export(call: Call, user_id: str) -> HttpResponseBase:
    owner = call.owner(user_id)
    return downloads.attachment(call.request, export_user(owner, **call.audited), f"export-{owner.id}.zip")


def set_hold(call: Call, user_id: str) -> HttpResponseBase:
    # Not the user's object, since a release may finish their erasure.
    held = call.request.method == "PUT"
    changed = (holds.place if held else holds.release)(call.owner(user_id), **call.audited)
    return json_response({"object": "hold", "held": held, "changed": changed})


def set_suspension(call: Call, user_id: str) -> HttpResponseBase:
    suspended = call.request.method == "PUT"
    changed = policy.suspend_user(call.owner(user_id), suspended, **call.audited)
    return json_response({"object": "suspension", "suspended": suspended, "changed": changed})


def list_sessions(call: Call, user_id: str) -> HttpResponseBase:
    rows = Session.objects.of(call.owner(user_id)).filter(id__gt=call.after_id).order_by("id")
    columns = ("id", "agent", "kind", "key", "created_at", "active_at", "deleted_at")
    with across_users():
        return call.page([{"object": "session", **row} for row in rows.values(*columns)[: call.limit + 1]])


def erase_session(call: Call, user_id: str, session_id: int) -> HttpResponseBase:
    return receipt(erasure.erase_session(call.owner(user_id), session_id, **call.audited))


def _user(row: EndUser) -> dict[str, Any]:
    columns = ("created_at", "suspended", "held_since", "erasing")
    return {"id": row.user_id, "object": "user", "subject": row.id} | {
        name: getattr(row, name) for name in columns
    }
