"""One turn of one workflow: where it starts, and a checkpoint after each step."""

import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import msgspec
from agent_framework import (
    AgentExecutor,
    InMemoryCheckpointStorage,
    Message,
    Workflow,
    WorkflowCheckpoint,
    WorkflowEvent,
)

from agenthost import MessageBreak, Output, Turn
from agenthost.adapters import Item, steps_in
from agenthost.adapters.agent_framework import graphs, guard, private, requests, sessions
from agenthost.adapters.agent_framework.executor_outputs import ExecutorOutputs
from agenthost.adapters.agent_framework.messages import messages_of
from agenthost.adapters.agent_framework.pickling import Codec
from agenthost.adapters.agent_framework.toolboxes import toolbox_tools

logger = logging.getLogger(__name__)

CODEC = "agent-framework.workflow/1"


class Snapshot(msgspec.Struct, frozen=True, kw_only=True):
    shape: str
    # The id of the last message that the workflow was given.
    seen: str | None
    # While a run is under way or paused, the state before it, to go back to if the user moves on.
    before: "Snapshot | None" = None
    state: bytes


class WorkflowRun:
    """`load`, then `outputs` if there is work, then `asks`."""

    def __init__(self, workflow: Workflow, shape: str, codec: Codec, turn: Turn) -> None:
        self._workflow, self._shape, self._codec, self.turn = workflow, shape, codec, turn
        self._context = private.context_of(workflow)
        # The messages with which the workflow is to start, once any pause has been resumed.
        self.messages: list[Message] = []
        self.responses: dict[str, Any] = {}
        self.answer_errors: list[str] = []
        self.in_progress = False
        self._newest_message: str | None = None
        for _, graph in graphs.nested(workflow):
            # The framework refuses a checkpoint once a module is renamed. The host's shape decides instead.
            private.set_signature(graph, shape)

    async def load(self) -> None:
        turn = self.turn
        has_message = any(item["type"] == "message" for item in turn.input)
        is_answered = bool(turn.answers) or any(decision.approved for decision in turn.approvals)
        await self._restore_latest(abandon=has_message and not is_answered and not turn.resumed)
        pending = await self._context.get_pending_request_info_events()
        self.in_progress = await self._context.has_messages()
        if pending and not turn.resumed:
            self.responses, self.answer_errors = requests.responses_to(pending, turn)
            # The rest were used up by a run that failed or by another branch, and are never asked again.
            still_open = {*turn.waiting, *self.responses, *(answer.ref for answer in turn.answers)}
            await self._context.cancel_request_info_events(pending.keys() - still_open)
            if not still_open:
                raise RuntimeError(
                    "This pause was answered in a run that did not finish. Send a new message."
                )
        if has_message or not self._current.before:
            unseen = _after(self._current.seen, turn)
            self.messages = messages_of(steps_in(unseen))
            self._newest_message = next((i["id"] for i in reversed(unseen) if i["type"] == "message"), None)

    async def _restore_latest(self, *, abandon: bool) -> None:
        data = await self.turn.checkpoints.latest_bytes(CODEC)
        latest = data and msgspec.msgpack.decode(data, type=Snapshot)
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
                await private.restore_checkpoint(self._workflow, checkpoint)
                for executor in graphs.executors_in(self._workflow) if not self.turn.resumed else ():
                    if isinstance(executor, AgentExecutor):
                        private.replace_session(executor, lambda old: sessions.renewed(old, self.turn))
                return
        self._current = await self._snapshot(seen=None, before=None)

    async def outputs(self, messages: list[Message], **keywords: Any) -> AsyncGenerator[Output, None]:
        """Run with `messages`, which are `self.messages` unless a wrapper has changed them."""
        keywords["tools"] = [*(keywords.get("tools") or ()), *await toolbox_tools(self.turn)] or None
        if self.responses or self.in_progress:
            async with aclosing(self._follow(**await self._resume_arguments(), **keywords)) as outputs:
                async for output in outputs:
                    yield output
        if not self.messages or not messages:
            return
        try:
            message = requests.first_message(self._workflow, messages)
        except requests.Unreadable as error:
            yield str(error)
            return
        idle = self._current.before or self._current
        if self._current.before:
            await private.restore_checkpoint(self._workflow, self._codec.decode(idle.state))
        self._current = msgspec.structs.replace(idle, seen=self._newest_message, before=idle)
        async with aclosing(self._follow(message=message, **keywords)) as outputs:
            async for output in outputs:
                yield output

    async def asks(self) -> list[Output]:
        pending = await self._context.get_pending_request_info_events()
        asked = {*self.turn.waiting, *(outcome.ref for outcome in self.turn.outcomes)}
        return [requests.ask(event) for ref, event in pending.items() if ref not in asked]

    async def report(self, output: Output) -> None:
        """Lets an inner agent, however deep, put an output among the workflow's events."""
        await self._context.add_event(WorkflowEvent("data", data=output))

    async def _resume_arguments(self) -> dict[str, Any]:
        if self.responses:
            return {"responses": self.responses}
        storage = _OneCheckpoint(self._codec.decode(self._current.state))
        return {"checkpoint_id": "latest", "checkpoint_storage": storage}

    async def _follow(self, **keywords: Any) -> AsyncGenerator[Output, None]:
        executor_outputs = ExecutorOutputs()
        with guard.hosting(graph for _, graph in graphs.nested(self._workflow)):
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
        pending = await self._context.get_pending_request_info_events()
        is_idle = not pending and not await self._context.has_messages()
        self._current = await self._snapshot(
            seen=self._current.seen, before=None if is_idle else self._current.before
        )
        label = "finished" if is_idle else "paused" if pending else "step"
        await self.turn.checkpoints.save_bytes(CODEC, msgspec.msgpack.encode(self._current), label=label)

    async def _snapshot(self, *, seen: str | None, before: Snapshot | None) -> Snapshot:
        state = self._codec.encode(await private.build_checkpoint(self._workflow))
        return Snapshot(shape=self._shape, seen=seen, before=before, state=state)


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
