"""One turn of a graph: resume what was answered, give it what is new, and ask what it waits for."""

import json
from collections.abc import AsyncGenerator, Callable, Collection
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from langchain_core.messages import BaseMessage, RemoveMessage, SystemMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.types import INTERRUPT
from langgraph.errors import is_invalid_resume
from langgraph.graph import END
from langgraph.pregel import Pregel
from langgraph.types import Command, Interrupt

from agenthost.adapters.langgraph import interrupts, messages
from agenthost.adapters.langgraph.interrupts import BREAKPOINT, Pause
from agenthost.adapters.langgraph.saver import Saver
from agenthost.adapters.langgraph.snapshot import Reply
from agenthost.adapters.langgraph.store import Store
from agenthost.adapters.langgraph.translation import Translation
from agenthost.adapters.options import value_for
from agenthost.adapters.replay import denial
from agenthost.agents.outputs import ApprovalRequest, FunctionCall, MessageBreak, Output, ToolCall
from agenthost.agents.turn import Turn

NO_RESULT = "This call was interrupted, and no result was recorded."
Outputs = AsyncGenerator[Output, None]
Graph = Pregel[Any, Any, Any, Any]


@dataclass(frozen=True, kw_only=True)
class Options:
    input: Callable[[Turn], Any] | None
    output: Callable[[Any], Any] | None
    context: Any
    nodes: Collection[str] | None
    # A run that goes on from a saved step passes any breakpoint that comes next.
    has_breakpoints: bool


class GraphRun:
    def __init__(self, graph: Graph, options: Options, turn: Turn, saver: Saver) -> None:
        self.graph = graph.copy({"checkpointer": saver, "store": Store(turn.memory)})
        self.options, self.turn, self.saver, self.notes = options, turn, saver, saver.notes
        self.config: RunnableConfig = {"configurable": {"thread_id": turn.session_key, "checkpoint_ns": ""}}
        self.translation = Translation(options.nodes, self.notes.calls)
        self.replies = self.notes.held + interrupts.replies_in(turn)
        self.waiting = {interrupts.ref_of(ref).interrupt for ref in turn.waiting}
        self.moves_on = any(item["type"] == "message" for item in turn.input)
        self.ran = False

    async def outputs(self) -> Outputs:
        for phase in (self._go_on, self._start_over, self._conclude):
            async with aclosing(phase()) as outputs:
                async for output in outputs:
                    yield output
        self.notes.items += [item["id"] for item in self.turn._output()]
        self.saver.compact()
        await self.saver.save("end of turn")

    async def _go_on(self) -> Outputs:
        """Continue after a crash, or else from the interrupts that this turn has replies for."""
        pauses, given = self._pauses(), None
        if not self.turn.resumed:
            # A turn that only answers a pause has no input for the graph.
            self.notes.input_given, self.notes.concluded = bool(pauses) and not self.moves_on, False
            if not (ready := self._ready(pauses)):
                return
            values = {key: pauses[key].resume_value(ready[key]) for key in ready.keys() - {BREAKPOINT}}
            given = Command(resume=values) if values else None
            for reply in (reply for replies in ready.values() for reply in replies):
                if reply.approved:
                    self.translation.awaiting_result.append(reply)
                elif call := self.notes.calls.get(reply.ref.call_id or ""):
                    call.result = denial(reply.text)
        elif self.notes.concluded:
            return
        approved = {pauses[reply.ref.interrupt].task_id for reply in self.translation.awaiting_result}
        try:
            async with aclosing(self._stream(given)) as outputs:
                async for output in outputs:
                    yield output
        except Exception as error:
            # With several answers, another's step may have been cut off halfway.
            if not (given and len(given.resume) == 1 and is_invalid_resume(error)):
                raise
            self.replies = [reply for reply in self.replies if reply.ref.interrupt not in given.resume]
        if any(pause.repeats_answers and pause.task_id in approved for pause in self._pauses().values()):
            raise RuntimeError(
                "A node interrupted again after an approval, so resuming it would use that approval twice. "
                "Ask for each in a node or @task of its own, or use needs_approval()."
            )

    def _ready(self, pauses: dict[str, Pause]) -> dict[str, list[Reply]]:
        """The replies of each interrupt that can be resumed."""
        replies = {key: [reply for reply in self.replies if reply.ref.interrupt == key] for key in pauses}
        ready = {key: its for key, its in replies.items() if pauses[key].can_resume(its)}
        if BREAKPOINT in ready and not ready[BREAKPOINT][0].approved:
            del ready[BREAKPOINT]
        only_denials = all(r.approval_id and not r.approved for its in ready.values() for r in its)
        # The model then hears of the denials together with the new message, and replies once.
        return {} if only_denials and self.moves_on else ready

    async def _start_over(self) -> Outputs:
        """Run the graph from its start, if there is new input or a pause that nothing can resume any more."""
        pauses, notes = self._pauses(), self.notes
        stuck = pauses and all(key not in self.waiting and self._was_asked(key) for key in pauses)
        if notes.input_given and not stuck:
            return
        told = [reply for reply in self.replies if reply.ref.interrupt in pauses]
        if pauses:
            # Unlike new input alone, this keeps the writes of the step's tasks that did finish.
            await self.graph.aupdate_state(self.config, None, as_node=END)
            notes.at_breakpoint = False
        state = await self._values() if pauses or notes.calls or notes.instructions else {}
        known = set(notes.items)
        items = [item for item in self.turn.history if item["id"] not in known]
        # The host also writes what became of each approval into the history. `told` has that.
        items = [item for item in items if not (known and "approval_request_id" in item)]
        items += [item for item in self.turn.input if item["id"] not in known]
        results = self._results(state, told, messages.outputs_in(items))
        if notes.input_given and (self.options.input or not messages.unanswered(state)):
            yield "\n".join(dict.fromkeys(_outcome(reply) for reply in told))
            yield MessageBreak()
            self.ran = False
            return
        given = await self._input(state, results, messages.from_items(items))
        notes.items += [item["id"] for item in items]
        notes.input_given = True
        notes.calls.clear()
        self.translation.awaiting_result.clear()
        async with aclosing(self._stream(given)) as outputs:
            async for output in outputs:
                yield output

    def _results(self, state: Any, told: list[Reply], from_client: dict[str, Any]) -> list[BaseMessage]:
        """A result for each call that lacks one, and those of approved tools that no open call is for."""
        known = {reply.ref.call_id: _outcome(reply) for reply in told if reply.approval_id}
        known |= {
            call_id: call.result for call_id, call in self.notes.calls.items() if call.result is not None
        }
        known |= from_client.items()
        calls = messages.unanswered(state)
        results: list[BaseMessage] = [
            messages.result(call, known.get(call["id"], known.get(None, NO_RESULT))) for call in calls
        ]
        for reply in told:
            in_sight = reply.ref.interrupt == BREAKPOINT or any(c["id"] == reply.ref.call_id for c in calls)
            if reply.approved and not in_sight:
                results += messages.exchange(
                    str(reply.approval_id), reply.name, reply.arguments, _outcome(reply)
                )
        return results

    async def _input(self, state: Any, results: list[BaseMessage], new: list[BaseMessage]) -> Any:
        if self.options.input:
            given = await value_for(self.turn, self.options.input)
            if results and isinstance(given, dict) and messages.KEY in self.graph.channels:
                return given | {messages.KEY: results + messages.in_state(given)}
            return given
        # Instructions hold for one request, so the next takes them out again.
        old, self.notes.instructions = self.notes.instructions, None
        stale = old and any(message.id == old for message in messages.understood(messages.in_state(state)))
        given = [RemoveMessage(id=old), *results] if old and stale else [*results]
        channel: Any = self.graph.channels[messages.KEY]
        if self.turn.instructions and messages.can_remove(channel):
            self.notes.instructions = str(uuid4())
            given.append(SystemMessage(self.turn.instructions, id=self.notes.instructions))
        return {messages.KEY: given + new}

    async def _stream(self, given: Any) -> Outputs:
        self.ran, self.notes.at_breakpoint, interrupted = True, False, False
        context = await value_for(self.turn, self.options.context)
        events: Any = self.graph.astream(
            given,
            self.config | {"callbacks": [self.translation.watcher]},
            context=context,
            stream_mode=["messages", "tasks", "updates", "custom"],
            subgraphs=True,
            durability="sync",
        )
        try:
            async with aclosing(events):
                async for namespace, mode, data in events:
                    for output in self.translation.take(namespace, mode, data):
                        yield output
                    interrupted = interrupted or (mode == "updates" and INTERRUPT in data)
                    if mode == "tasks" and "result" in data and not (data["error"] or data["interrupts"]):
                        await self._after_task(data["name"])
        except Exception:
            for output in self.translation.caught():
                yield output
            raise
        for output in self.translation.finish():
            yield output
        if interrupted and not self._pauses():
            self.notes.at_breakpoint = bool((await self.graph.aget_state(self.config)).next)

    async def _after_task(self, name: str) -> None:
        self.saver.compact()
        # Any other turn either ends or leaves no trace, so its middle steps would never be read.
        if (
            getattr(self.turn, "resumable", False)
            and self.translation.settled
            and not self.options.has_breakpoints
        ):
            await self.saver.save(name)

    async def _conclude(self) -> Outputs:
        pauses, notes = self._pauses(), self.notes
        if self.ran and not pauses:
            async with aclosing(self._final_outputs()) as outputs:
                async for output in outputs:
                    yield output
        fresh = [pause for key, pause in pauses.items() if not self._was_asked(key)]
        if notes.at_breakpoint and self.ran:
            calls = [{"name": call.name, "arguments": call.arguments} for call in notes.calls.values()]
            about = {"next": list((await self.graph.aget_state(self.config)).next), "tool_calls": calls}
            fresh = [Pause(Interrupt(ApprovalRequest("continue", about), BREAKPOINT))]
        for output in interrupts.ask(fresh, notes.calls):
            yield output
        if self.translation.cut_short:
            yield self.translation.cut_short
        notes.held = [reply for reply in self.replies if reply.ref.interrupt in pauses]
        notes.concluded = True

    async def _final_outputs(self) -> Outputs:
        for reply in self.translation.awaiting_result:
            yield ToolCall(reply.name, reply.arguments, approval_id=reply.approval_id)
        state = await self._values() if self.options.output or self.notes.calls else {}
        if self.options.output and (reply := self.options.output(state)) is not None:
            yield (
                reply if isinstance(reply, str) else json.dumps(interrupts.as_json(reply), ensure_ascii=False)
            )
            yield MessageBreak()
        calls, offered = messages.unanswered(state), {tool["name"] for tool in self.turn.tools}
        for call in calls:
            if call["name"] in offered:
                yield FunctionCall(call["name"], call["args"], call_id=call["id"])
        for call_id in self.notes.calls.keys() - {call["id"] for call in calls}:
            del self.notes.calls[call_id]

    def _pauses(self) -> dict[str, Pause]:
        return interrupts.open_pauses(self.saver, self.turn.session_key)

    def _was_asked(self, key: str) -> bool:
        return key in self.waiting or any(reply.ref.interrupt == key for reply in self.replies)

    async def _values(self) -> Any:
        return (await self.graph.aget_state(self.config)).values


def _outcome(reply: Reply) -> str:
    """What to say of a pause that will not be resumed."""
    if reply.used_up:
        return reply.text or ""
    return denial(reply.text) if reply.approval_id and not reply.approved else NO_RESULT
