"""Lets a reviewed tool start only on a reviewer's approval of that very call."""

from collections.abc import Iterable
from typing import Any

from agenthost.agents.actions import Action
from agenthost.agents.outputs import FunctionCall, ToolCall
from agenthost.agents.reviewed import renaming_problem
from agenthost.agents.turn import Decision
from agenthost.protocol.response import Failure
from agenthost.protocol.wire import json_text, json_value
from agenthost.runtime import failures
from sessions_app.models import Action as ActionRow
from sessions_app.models import Approval
from sessions_app.scopes import Owner
from sessions_app.stores.actions import Call

_CURE = "Each call of it must ask first, and then run once, with the arguments that were approved."


class NotApproved(PermissionError):
    """The message is for the operator, and `failure` for the client."""

    def __init__(self, message: str, failure: Failure = failures.NOT_APPROVED) -> None:
        super().__init__(message)
        self.failure = failure


class ReviewedCalls:
    """Sync tools call this from their own threads, so each change to its collections is a single step."""

    def __init__(self, names: frozenset[str], decisions: Iterable[Decision]) -> None:
        self.names = names
        # By approval id. A copy, since the agent can change the arguments of the decisions that it is given.
        self._approved: dict[str, tuple[str, object]] = {}
        self._unused: dict[str, bool] = {}
        self._stopped: set[str] = set()
        self._carried: set[str] = set()
        for decision in decisions:
            self._add(decision)

    def _add(self, decision: Decision) -> None:
        if decision.approved and decision.name in self.names and decision.id not in self._approved:
            self._approved[decision.id] = decision.name, _value_of(decision.arguments)
            self._unused[decision.id] = True

    def carry_over(self, decision: Decision) -> None:
        """Take on an approval that an earlier turn has claimed."""
        if decision.name in self.names and decision.id not in self._approved:
            self._carried.add(decision.id)
            self._add(decision)

    def check_carried(self, owner: Owner, session_id: int, call: Call) -> None:
        """A checkpoint can be run twice, and may be older than the tool's review. Needs the owner's lock."""
        if call.approval_id not in self._carried:
            return
        given = Approval.objects.of(owner).filter(public_id=call.approval_id, status=Approval.Status.APPROVED)
        runs = ActionRow.objects.of(owner).filter(session_id=session_id, approval_id=call.approval_id)
        if (
            not given.filter(decider=Approval.Decider.REVIEWER).exists()
            or runs.exclude(uid=call.uid).exists()
        ):
            self._stopped.add(call.tool)
            raise NotApproved(
                f"The reviewed tool {call.tool!r} was not started: the approval that an earlier turn left "
                "for it has been used, or is no reviewer's."
            )

    def give_back(self, approval_id: str) -> None:
        """Its tool certainly did not run."""
        if approval_id in self._approved:
            self._unused[approval_id] = True

    def covers(self, approval_id: str, call: Action | ToolCall | FunctionCall) -> bool:
        name, arguments = self._approved.get(approval_id, (None, None))
        return name == call.name and (call.arguments is None or arguments == _value_of(call.arguments))

    def claim(self, call: Action | ToolCall | FunctionCall) -> str | None:
        """Use up an approval of this call, and give its id."""
        named = None if isinstance(call, FunctionCall) else call.approval_id
        for approval_id in [named] if named else self._unused.copy():
            if self.covers(approval_id, call) and self._unused.pop(approval_id, False):
                return approval_id
        return None

    def admit(self, action: Action, inherited: str | None) -> str | None:
        """The id of the action's approval, or None if it needs no reviewer. Raises if it may not start.

        `inherited` is the approval of the block of the same name around it.
        """
        name = action.name
        problem = renaming_problem(self.names, name, action.other_names)
        if name not in self.names and not problem:
            return None
        if approval_id := inherited if inherited and self.covers(inherited, action) else self.claim(action):
            return approval_id
        self._stopped.add(name)
        raise NotApproved(
            problem or f"The reviewed tool {name!r} was not started: {self._why(action)}. {_CURE}"
        )

    def is_refusal(self, report: ToolCall) -> bool:
        """Whether a framework only reports the error with which a call was stopped."""
        return report.error is not None and report.name in self._stopped

    def ran_unapproved(self, report: ToolCall) -> NotApproved:
        return NotApproved(
            f"The agent reported a call of the reviewed tool {report.name!r}: {self._why(report)}. {_CURE} "
            "Run it inside turn.action, which would have stopped it. If it did not run, say record=False.",
            failures.RAN_UNAPPROVED,
        )

    def check_handed_over(self, call: FunctionCall) -> None:
        """The client would run it, and could tell the model any result."""
        if call.name in self.names and not self.claim(call):
            raise NotApproved(
                f"The reviewed tool {call.name!r} was not given to the client to run: {self._why(call)}."
            )

    def _why(self, call: Action | ToolCall | FunctionCall) -> str:
        own = [key for key, (name, _) in self._approved.copy().items() if name == call.name]
        if not own:
            return "this turn holds no approval for it"
        if any(key in self._unused for key in own):
            return "the approval is for another call, or for other arguments"
        return "its approval has been used"


def _value_of(arguments: dict[str, Any]) -> object:
    try:
        return json_value(json_text(arguments))
    except (TypeError, ValueError):
        return object()  # Nobody can have approved what cannot be shown.
