"""The page of one approval: what is asked, the form that decides it, and what became of it."""

from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http.response import HttpResponseBase
from django.shortcuts import redirect

from agenthost.admin import decisions, pages
from agenthost.admin.access import AdminRequest, Role
from agenthost.admin.forms import ReasonForm
from agenthost.governance import approvals, reviews
from agenthost.governance.errors import Refused
from agenthost.protocol.hidden_text import escaped
from sessions_app.models import Approval

_OUTCOMES = {
    "running": "The tool is running.",
    "completed": "The tool ran.",
    "failed": "The tool ran, and failed.",
    "unknown": "The tool started, and its outcome is unknown. It will not run again.",
}


def page(request: AdminRequest, row: Approval, inbox: Any) -> HttpResponseBase:
    operator = request.operator
    may_review = row.needs_reviewer and operator.may(Role.REVIEWER, row.tenant_id)
    may_deny = may_review or operator.may(Role.ADMINISTRATOR, row.tenant_id)
    form = pages.form_for(request, ReasonForm)
    # Focus would scroll a long request out of sight.
    form.fields["reason"].widget.attrs.pop("autofocus")
    if form.is_bound:
        choice = request.POST.get("decision")
        if not (may_review if choice == "approve" else may_deny):
            needed = "the reviewer role for this tenant" if row.needs_reviewer else "its own user"
            raise PermissionDenied(f"This approval is decided by {needed}. An administrator can deny it.")
        if choice not in ("approve", "deny"):
            form.add_error(None, "Choose Approve or Deny.")
        if form.is_valid():
            try:
                reason = form.cleaned_data["reason"]
                decided = approvals.decide(row, choice == "approve", actor=operator.actor, reason=reason)
                messages.success(request, f"You have {decided.status} it.")
                return redirect(request.path)
            except Refused as refusal:
                messages.error(request, f"Your decision was not taken. {refusal.message}")
                if refusal.code != "not_allowed":  # Only then does it stay open, and the reason is of use.
                    return redirect(request.path)

    approval = approvals.describe(row)
    is_open = approval["status"] == Approval.Status.PENDING and not row.item_deleted
    shown = _arguments(row, operator.actor) if may_review else {}
    return pages.render(
        request,
        "approval",
        escaped(approval["tool"]) or row.public_id,
        inbox,
        row=row,
        approval=approval,
        **shown,
        form=form if is_open and may_deny else None,
        may_approve="arguments" in shown,
        may_view=operator.may(Role.VIEWER, row.tenant_id),
        decision=decisions.in_words(row),
        result=_result(row, approval["status"]),
    )


def _arguments(row: Approval, actor: str) -> dict[str, Any]:
    try:
        text = reviews.laid_out(approvals.read(row, actor=actor)["arguments"])
    except Refused as refusal:
        return {"unreadable": refusal.message}
    return {"arguments": text, "has_hidden": escaped(text) != text}


def _result(row: Approval, status: str) -> str:
    if status == Approval.Status.PENDING:
        return ""
    if status == Approval.Status.UNKNOWN:
        return "It may have been decided and used after the backup. It will not run now."
    if status != Approval.Status.APPROVED:
        return "The tool did not run."
    if row.not_run:
        return (
            "The tool did not run: the decision was given up before a turn took it. The audit log says why."
        )
    after = reviews.aftermath(row)
    if after["outcome"]:
        return _OUTCOMES[after["outcome"]]
    if row.unused and not row.due_at:
        return "The tool has not run yet. The agent first needs the answer to its other requests."
    if row.unused or after["next_response_status"] == "queued":
        return "The tool has not run yet. It waits for a worker that serves this version of the agent."
    if after["next_response_status"] == "in_progress":
        return "The agent is at work."
    ending = f" The turn that acted on it is {after['next_response_status']}." if row.decided_by_id else ""
    return f"No run of the tool is on record.{ending}"
