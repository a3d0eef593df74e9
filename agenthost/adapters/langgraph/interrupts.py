"""Interrupts as the host's approvals and questions, and their replies as values to resume with."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME
from langgraph.func import task
from langgraph.prebuilt.tool_node import AsyncToolCallWrapper, ToolCallRequest
from langgraph.types import Interrupt, interrupt

from agenthost import ApprovalRequest, Question, Turn, current_turn
from agenthost.adapters import denial, json_text
from agenthost.adapters.langgraph.private import read_task_statuses
from agenthost.adapters.langgraph.saver import Saver
from agenthost.adapters.langgraph.snapshot import Call, Ref, Reply

# The value of the interrupt that holds an agent at a call of the client's function.
CLIENT_FUNCTION = "agenthost: the client runs this function"
# The name under which a breakpoint asks for approval.
BREAKPOINT = "continue"


def needs_approval(*names: str) -> AsyncToolCallWrapper:
    """For `ToolNode(tools, awrap_tool_call=...)`: the tools with these names run only once approved."""
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError('needs_approval takes the names of tools: needs_approval("pay", "refund").')

    async def wrap(request: ToolCallRequest, execute: Callable[[ToolCallRequest], Awaitable[Any]]) -> Any:
        call = request.tool_call

        # A node starts over when it resumes. A task that has finished does not.
        @task
        async def tool_call() -> Any:
            if call["name"] in names and not interrupt(
                ApprovalRequest(call["name"], call["args"], ref=call["id"])
            ):
                reasons = (d.reason for d in current_turn().approvals if ref_of(d.ref).call_id == call["id"])
                return ToolMessage(
                    denial(next(reasons, None)), tool_call_id=call["id"], name=call["name"], status="error"
                )
            return await execute(request)

        return await tool_call()

    return wrap


@dataclass(frozen=True)
class Pause:
    """An interrupt that waits for its answer."""

    interrupt: Interrupt
    # A breakpoint belongs to no task.
    task_id: str | None = None
    # True if its task was given an answer before, which it will be given again when it resumes.
    repeats_answers: bool = False

    @property
    def is_clients(self) -> bool:
        return isinstance(self.interrupt.value, str) and self.interrupt.value == CLIENT_FUNCTION

    @property
    def approvals(self) -> list[ApprovalRequest]:
        """What it asks to have approved, each with the id of its tool call as `ref`, if that is known."""
        match self.interrupt.value:
            case ApprovalRequest() as request:
                return [request]
            # The two forms of LangChain's HumanInTheLoopMiddleware.
            case {"type": "tool_approval", "name": name, "args": arguments, "tool_call_id": call_id}:
                description = self.interrupt.value.get("description")
                return [ApprovalRequest(name, arguments, description=description, ref=call_id)]
            case {"action_requests": actions, "review_configs": configs} if all(
                {"approve", "reject"} <= set(config["allowed_decisions"]) for config in configs
            ):
                return [
                    ApprovalRequest(a["name"], a["args"], description=a.get("description")) for a in actions
                ]
        return []

    def can_resume(self, replies: Sequence[Reply]) -> bool:
        if len(replies) != max(len(self.approvals), 1) or any(reply.used_up for reply in replies):
            return False
        # A breakpoint has no code that could take a denial.
        return self.task_id is not None or replies[0].approved

    def resume_value(self, replies: Sequence[Reply]) -> Any:
        if not self.approvals:
            return self._answer(replies[0].text or "")
        if isinstance(self.interrupt.value, ApprovalRequest):
            return replies[0].approved
        decisions = [
            {"type": "approve"} if reply.approved else {"type": "reject", "message": reply.text or ""}
            for reply in sorted(replies, key=lambda reply: reply.ref.part)
        ]
        return {"decisions": decisions} if "action_requests" in self.interrupt.value else decisions[0]

    def _answer(self, text: str) -> Any:
        schema = self.interrupt.response_schema
        try:
            value = msgspec.json.decode(text)
        except msgspec.DecodeError:
            return text
        wants_text = isinstance(schema, dict) and schema.get("type") == "string"
        return text if wants_text and not isinstance(value, str) else value


def open_pauses(saver: Saver, thread_id: str) -> dict[str, Pause]:
    """By interrupt id. `aget_state` would miss all but the first of a node's parallel tasks."""
    writes = saver.open_writes(thread_id, INTERRUPT)
    answered = {task_id for task_id, channel, _ in writes if channel == RESUME}
    found: dict[str, Pause] = {}
    for task_id, status in read_task_statuses(writes).items():
        for one in status.pending_interrupts:
            # The tasks around the one that asked come first, each with a copy of its interrupt.
            found.pop(one.id, None)
            found[one.id] = Pause(one, task_id, task_id in answered)
    if stop := saver.notes.breakpoint:
        found[stop.id] = Pause(Interrupt(ApprovalRequest(BREAKPOINT, stop.arguments), stop.id))
    return found


def ask(pauses: Sequence[Pause], open_calls: Mapping[str, Call]) -> list[ApprovalRequest | Question]:
    asked: list[ApprovalRequest | Question] = []
    unclaimed = dict(open_calls)
    for pause in pauses:
        one = pause.interrupt
        for part, request in enumerate(pause.approvals):
            ref = Ref(one.id, part, _claim_call(request, unclaimed))
            asked.append(replace(request, arguments=as_json(request.arguments), ref=msgspec.to_builtins(ref)))
        if not pause.approvals:
            schema = one.response_schema
            value = {"value": one.value, "response_schema": schema} if schema else one.value
            asked.append(Question(as_json(value), request_id=one.id, ref=msgspec.to_builtins(Ref(one.id))))
    return asked


def replies_in(turn: Turn) -> list[Reply]:
    replies = [Reply(ref_of(answer.ref), text=answer.output) for answer in turn.answers]
    replies += [Reply(ref_of(d.ref), d.id, d.name, d.arguments, d.approved, d.reason) for d in turn.approvals]
    replies += [
        Reply(ref_of(o.ref), o.id, o.name, o.arguments, o.approved, o.output, used_up=True)
        for o in turn.outcomes
    ]
    return replies


def ref_of(given: Any) -> Ref:
    """A session may have paused while another kind of agent had this name. That matches no interrupt."""
    return msgspec.convert(given, Ref) if isinstance(given, dict) and "interrupt" in given else Ref("")


def as_json(value: Any) -> Any:
    return json.loads(json_text(value))


def _claim_call(request: ApprovalRequest, unclaimed: dict[str, Call]) -> str | None:
    """The id of the tool call that `request` is about, whose result is then stored with the approval."""
    named = [call_id for call_id, call in unclaimed.items() if call.name == request.name]
    same = [call_id for call_id in named if unclaimed[call_id].arguments == request.arguments]
    candidates = [request.ref] if request.ref in named else same or (named if len(named) == 1 else [])
    if not candidates:
        return None
    del unclaimed[candidates[0]]
    return str(candidates[0])
