"""One turn of one workflow: where it starts, and a checkpoint after each step."""

import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

import msgspec
from agent_framework import (
    FunctionTool,
    InMemoryCheckpointStorage,
    Message,
    Workflow,
    WorkflowCheckpoint,
    WorkflowEvent,
)

from agenthost import MessageBreak, Output, Turn
from agenthost.adapters import Item, steps_in
from agenthost.adapters.agent_framework import (
    graphs,
    guard,
    histories,
    orchestrations,
    private,
    private_workflows,
    requests,
    sessions,
    starts,
)
from agenthost.adapters.agent_framework.executor_outputs import ExecutorOutputs, LastWords
from agenthost.adapters.agent_framework.messages import messages_of
from agenthost.adapters.agent_framework.pickling import Codec

logger = logging.getLogger(__name__)

CODEC, FIRST_CODEC = "agent-framework.workflow/2", "agent-framework.workflow/1"
_SMALL_BYTES = 16_000


class Snapshot(msgspec.Struct, frozen=True, kw_only=True):
    shape: str
    # The id of the last message that the workflow was given.
    seen: str | None
    # While a run is under way or paused, the state before it, to go back to if the user moves on.
    before: "Snapshot | None" = None
    state: bytes


class WorkflowRun:
    """`load`, then `outputs` if there is work, then `asks`."""

    def __init__(
        self, workflow: Workflow, shape: str, codec: Codec, turn: Turn, tools: list[FunctionTool]
    ) -> None:
        self._workflow, self._shape, self._codec, self.turn = workflow, shape, codec, turn
        self._context, self._tools = private.context_of(workflow), tools
        # The messages with which the workflow is to start, once any pause has been resumed.
        self.messages: list[Message] = []
        self.responses: dict[str, Any] = {}
        self.answer_errors: list[str] = []
        self.in_progress = False
        self._newest_message: str | None = None
        self._graphs = [graph for _, graph in graphs.nested(workflow)]
        for graph in self._graphs:
            # The framework refuses a checkpoint once a module is renamed. The host's shape decides instead.
            private.set_signature(graph, shape)

    async def load(self) -> None:
        turn = self.turn
        has_message = any(item["type"] == "message" for item in turn.input)
        is_answered = bool(turn.answers) or any(decision.approved for decision in turn.approvals)
        # A Magentic team does one task, so each message gets it as it was built.
        self._new_teams = {g: await self._dump(g) for g in self._graphs if orchestrations.is_magentic(g)}
        data = await turn.checkpoints.latest_bytes(CODEC) or await turn.checkpoints.latest_bytes(FIRST_CODEC)
        latest = msgspec.msgpack.decode(data, type=Snapshot) if data else None
        await self._go_back_to(latest, abandon=has_message and not is_answered and not turn.resumed)
        pending = await self._context.get_pending_request_info_events()
        self.in_progress = await self._context.has_messages()
        questions = await self._questions()
        if (questions or turn.answers) and pending and not turn.resumed:
            self.responses, self.answer_errors = requests.responses_to(pending, turn)
            # The rest were used up by a run that failed or by another branch, and are never asked again.
            still_open = {*turn.waiting, *self.responses, *(answer.ref for answer in turn.answers)}
            await self._context.cancel_request_info_events(questions.keys() - still_open)
            if questions and not still_open:
                raise RuntimeError(
                    "This pause was answered in a run that did not finish. Send a new message."
                )
        if has_message or not self._current.before:
            unseen = _after(self._current.seen, turn)
            self._newest_message = next((i["id"] for i in reversed(unseen) if i["type"] == "message"), None)
            self.messages = messages_of(steps_in(self._to_start_with(unseen, latest))) if unseen else []

    def _to_start_with(self, unseen: list[Item], latest: Snapshot | None) -> list[Item]:
        form, turn = starts.form_of(self._workflow), self.turn
        if form is starts.Form.TASK:
            return turn.history + turn.input
        if form in (starts.Form.MESSAGES, starts.Form.REQUEST):
            return unseen
        # A start that reads one message as a command could not read it beside those that it has had.
        missed = {item["id"] for item in turn.missed}
        new = [item for item in _after(latest.seen if latest else None, turn) if item["id"] not in missed]
        return new if any(item["type"] == "message" for item in new) else unseen

    async def _go_back_to(self, latest: Snapshot | None, *, abandon: bool) -> None:
        if latest and latest.shape == self._shape:
            latest = (abandon and latest.before) or latest
            try:
                checkpoint = self._codec.decode(latest.state)
            except Exception:
                if latest.before:
                    raise
                logger.warning("%s starts from its history: its saved state no longer fits", self.turn.agent)
            else:
                self._current = latest
                await self._restore(self._workflow, checkpoint)
                return
        self._current = Snapshot(shape=self._shape, seen=None, state=await self._dump(self._workflow))

    async def _restore(self, graph: Workflow, checkpoint: WorkflowCheckpoint) -> None:
        with private_workflows.uncopied(self._graphs):
            await private.restore_checkpoint(graph, checkpoint)
        turn = self.turn
        graphs.change_sessions(graph, lambda _, old: old if turn.resumed else sessions.renewed(old, turn))

    async def _dump(self, graph: Workflow) -> bytes:
        with private_workflows.uncopied(self._graphs):
            # What cannot be pickled may be a part of a message that the framework's own way leaves out.
            with suppress(Exception), histories.left_as_objects(graph):
                return self._codec.encode(await private.build_checkpoint(graph))
            return self._codec.encode(await private.build_checkpoint(graph))

    async def outputs(self, messages: list[Message], **keywords: Any) -> AsyncGenerator[Output, None]:
        """Run with `messages`, which are `self.messages` unless a wrapper has changed them."""
        keywords["tools"] = [*(keywords.get("tools") or ()), *self._tools] or None
        if self.responses or self.in_progress:
            async with aclosing(self._follow(**await self._resume_arguments(), **keywords)) as outputs:
                async for output in outputs:
                    yield output
        if not self.messages or not messages:
            return
        idle = self._current.before or self._current
        # A handoff takes the message as its answer. Any other request goes with the run that made it.
        listening = list(
            self._codec.decode(idle.state).pending_request_info_events
            if self._current.before
            else await self._context.get_pending_request_info_events()
        )
        try:
            start = (
                {"responses": dict.fromkeys(listening, messages)}
                if listening
                else {"message": starts.first_message(self._workflow, messages)}
            )
        except requests.Unreadable as error:
            yield str(error)
            return
        await self._prepare_to_start(idle)
        async with aclosing(self._follow(**start, **keywords)) as outputs:
            async for output in outputs:
                yield output

    async def _prepare_to_start(self, idle: Snapshot) -> None:
        if self._current.before:
            await self._restore(self._workflow, self._codec.decode(idle.state))
        self._current = msgspec.structs.replace(idle, seen=self._newest_message, before=idle)
        for team, state in self._new_teams.items():
            await self._restore(team, self._codec.decode(state))
        for graph in self._graphs:  # A handoff's whole chat is one run, which would use up its steps.
            private_workflows.reset_step_count(graph)

    async def asks(self) -> list[Output]:
        asked = {*self.turn.waiting, *(outcome.ref for outcome in self.turn.outcomes)}
        questions = await self._questions()
        return [requests.ask(event, self.turn) for ref, event in questions.items() if ref not in asked]

    async def _questions(self) -> requests.Pending:
        pending = await self._context.get_pending_request_info_events()
        return {ref: event for ref, event in pending.items() if not orchestrations.awaits_a_message(event)}

    async def report(self, output: Output | LastWords) -> None:
        """Lets an inner agent, however deep, put an output among the workflow's events."""
        await self._context.add_event(WorkflowEvent("data", data=output))

    async def _resume_arguments(self) -> dict[str, Any]:
        if self.responses:
            return {"responses": self.responses}
        storage = _OneCheckpoint(self._codec.decode(self._current.state))
        return {"checkpoint_id": "latest", "checkpoint_storage": storage}

    async def _follow(self, **keywords: Any) -> AsyncGenerator[Output, None]:
        executor_outputs = ExecutorOutputs()
        with guard.hosting(self._graphs):
            async with self._workflow.run(stream=True, **keywords) as events:
                async for event in events:
                    for output in executor_outputs.take(event):
                        yield output
                    # The runner waits here. Given a storage, it would carry on after a failed save, and
                    # would save an answer before acting on it, so that a crash could act on it twice.
                    if event.type == "superstep_completed":
                        yield MessageBreak()
                        await self._save()

    async def _save(self) -> None:
        questions, goes_on = await self._questions(), await self._context.has_messages()
        # If no crash can resume it, a middle step serves only to stop a run early that cannot be saved.
        if goes_on and not self.turn.resumable and len(self._current.state) > _SMALL_BYTES:
            return
        state = await self._dump(self._workflow)
        before = self._current.before if questions or goes_on else None
        self._current = Snapshot(shape=self._shape, seen=self._current.seen, before=before, state=state)
        label = "paused" if questions else "step" if goes_on else "finished"
        await self.turn.checkpoints.save_bytes(CODEC, msgspec.msgpack.encode(self._current), label=label)


class _OneCheckpoint(InMemoryCheckpointStorage):
    """The framework resumes between two steps only from a storage. This one saves nothing."""

    def __init__(self, checkpoint: WorkflowCheckpoint) -> None:
        super().__init__()
        self._checkpoint = checkpoint

    async def load(self, checkpoint_id: str) -> WorkflowCheckpoint:
        return self._checkpoint

    async def save(self, checkpoint: WorkflowCheckpoint) -> str:
        return checkpoint.checkpoint_id


def _after(seen: str | None, turn: Turn) -> list[Item]:
    """The items from the first message that the workflow has not been given."""
    items = turn.history + turn.input
    if seen is None:
        return items
    ids = [item["id"] for item in items]
    # The item may be beyond the history limit.
    later = items[ids.index(seen) + 1 :] if seen in ids else turn.missed + turn.input
    starts = (
        index for index, item in enumerate(later) if item["type"] == "message" and item["role"] != "assistant"
    )
    return later[next(starts, len(later)) :]
