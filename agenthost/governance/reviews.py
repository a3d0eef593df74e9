"""What a reviewer is shown of one approval, in the admin, the operator API and the command alike."""

import json
from typing import Any

from agenthost.governance import actions, approvals
from sessions_app.models import Approval, Turn
from sessions_app.scopes import across_users


def opened(row: Approval, *, actor: str) -> dict[str, Any]:
    """With its arguments and what became of it. The read is audited."""
    item = approvals.read(row, actor=actor)
    return {**approvals.describe(row), **aftermath(row), "arguments": item["arguments"]}


@across_users()
def aftermath(row: Approval) -> dict[str, str | None]:
    """The status of the turn that acts on the decision, and the outcome of the tool. None for neither."""
    if row.decided_by_id is None:
        return {"next_response_status": None, "outcome": None}
    status = Turn.objects.filter(id=row.decided_by_id).values_list("status", flat=True).first()
    action: Any = actions.recorded(turn_id=row.decided_by_id, approval_id=row.public_id).first()
    return {"next_response_status": status, "outcome": action.state if action else None}


def laid_out(arguments: str) -> str:
    """One value on each line, so that right-to-left text cannot move its neighbours.

    Parsing can drop a repeated key or round a number, so any text that it would change stays as it is.
    """
    try:
        value = json.loads(arguments)
        spellings = (
            json.dumps(value, ensure_ascii=ascii_only, separators=separators)
            for ascii_only in (False, True)
            for separators in ((",", ":"), (", ", ": "))
        )
        return json.dumps(value, indent=2, ensure_ascii=False) if arguments in spellings else arguments
    except (ValueError, RecursionError):
        return arguments
