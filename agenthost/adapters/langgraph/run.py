"""One turn of a graph: resume what was answered, give it what is new, and ask what it waits for."""

from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.types import INTERRUPT
from langgraph.errors import is_invalid_resume
from langgraph.graph import END
from langgraph.pregel import Pregel
from langgraph.store.base import IndexConfig
from langgraph.types import Command

from agenthost import FunctionCall, MessageBreak, Output, ToolCall, Turn
from agenthost.adapters import (
    Item,
    Unsupported,
    denial,
    json_text,
    note_withheld,
    reply_of,
    value_for,
    withheld_before_deletion,
    without_ids,
)
from agenthost.adapters.langgraph import actions, contents, inputs, interrupts, messages
from agenthost.adapters.langgraph.abilities import Abilities
from agenthost.adapters.langgraph.functions import stopping_for_client
from agenthost.adapters.langgraph.intercepting import steered_by
from agenthost.adapters.langgraph.interrupts import Pause
from agenthost.adapters.langgraph.redactions import note_redactions
from agenthost.adapters.langgraph.saver import Saver
from agenthost.adapters.langgraph.snapshot import Breakpoint, Reply
from agenthost.adapters.langgraph.steering import Steering
from agenthost.adapters.langgraph.store import Store
from agenthost.adapters.langgraph.translation import Translation
from agenthost.adapters.langgraph.visibility import Visibility

Outputs = AsyncGenerator[Output, None]
Graph = Pregel[Any, Any, Any, Any]
_OWN_TASK = "Ask for each approval in a node or @task of its own, or use needs_approval()."


@dataclass(frozen=True, kw_only=True)
class Options:
    input: Callable[[Turn], Any] | None
    output: Callable[[Any], Any] | None
    context: Any
    configurable: Any
    index: IndexConfig | None
    visibility: Visibility
    abilities: Abilities
    # A run that goes on from a saved step passes any breakpoint that comes next.
    has_breakpoints: bool


def own_key_in(configurable: Mapping[str, Any]) -> str | None:
    """A key that chooses a thread or checkpoint, or is one of LangGraph's own."""
    return next(
        (k for k in configurable if k == "thread_id" or str(k).startswith(("checkpoint", "__"))), None
    )


class GraphRun:
    def __init__(self, graph: Graph, options: Options, turn: Turn, saver: Saver) -> None:
        self.steering = Steering(turn, options.abilities, saver.notes.instructions)
        store, nodes = Store(turn.memory, saver.serde, options.index), graph.nodes
        self.graph = graph.copy(
            {"checkpointer": saver, "store": store, "nodes": stopping_for_client(nodes, self.steering)}
        )
        self.options, self.turn, self.saver, self.notes = options, turn, saver, saver.notes
        self.config: RunnableConfig = {"configurable": {"thread_id": turn.session_key, "checkpoint_ns": ""}}
        saver.rename_main_thread(turn.session_key)
        self.notes.withheld += [] if turn.resumed else withheld_before_deletion(turn)
        self.translation = Translation(options.visibility, self.notes, turn)
        self.results = self.translation.results
        # Tasks that finished before a pause or a crash have been shown already.
        for _, _, written in saver.open_writes(
            turn.session_key, messages.KEY, within=options.visibility.has_shown
        ):
            self.translation.mark_seen(messages.in_state({messages.KEY: written}))
        self.replies = self.notes.held + interrupts.replies_in(turn)
        self.waiting = {interrupts.ref_of(ref).interrupt for ref in turn.waiting}
        self.has_message = any(item["type"] == "message" for item in turn.input)
        self.ran = self.resumed_pause = False
        # The latest node that has finished and is in no saved snapshot.
        self.unsaved: str | None = None

    async def outputs(self) -> Outputs:
        first = self._go_on_after_crash if self.turn.resumed else self._resume
        with steered_by(self.steering):
            for phase in (first, self._start_over, self._conclude):
                async with aclosing(phase()) as outputs:
                    async for output in outputs:
                        yield (
                            actions.as_reported(output, self.steering)
                            if isinstance(output, ToolCall)
                            else output
                        )
        self.notes.items += [item["id"] for item in self.turn.output]
        if self.translation.rewrote:
            await self._note_withheld()
        self.saver.compact()
        await self.saver.save("end of turn")

    async def _note_withheld(self) -> None:
        turn, notes, known = self.turn, self.notes, set(self.notes.items)
        given = [item for item in turn.history + turn.input + turn.output if item["id"] in known]
        kept = list(messages.parse(messages.in_state(await self._values())))
        given = without_ids(given, notes.withheld)
        gone = note_withheld(turn, given, [[one.content, contents.attachments(one)] for one in kept])
        texts = {message.id: str(message.text) for message in kept}
        changed = {key: texts[messages.id_for(key)] for key in gone if messages.id_for(key) in texts}
        note_redactions(turn, given, changed)
        notes.withheld += gone

    async def _go_on_after_crash(self) -> Outputs:
        """No reply is given a second time: a step that had not finished with its own pauses again."""
        if not self.notes.concluded:
            async with aclosing(self._stream(None)) as outputs:
                async for output in outputs:
                    yield output

    async def _resume(self) -> Outputs:
        """Go on from the interrupts that this turn has replies for."""
        pauses = self._pauses()
        # A turn that only answers a pause has no input for the graph.
        self.notes.input_given, self.notes.concluded = bool(pauses) and not self.has_message, False
        if not (ready := self._ready(pauses)):
            return
        self.resumed_pause = True
        for reply in (reply for replies in ready.values() for reply in replies):
            if reply.approved:
                # A breakpoint's approval covers all of the open calls.
                covered = [reply.ref.call_id] if reply.ref.call_id else self.notes.open_calls
                self.steering.limits.admitted.update(covered)
                self.results.awaited.append(reply)
                # One interrupt may hold several calls, whose approvals wait for the last of them.
                self.turn.carry_over(reply.approval_id or "", reply.name, reply.arguments)
            elif call := self.notes.calls.get(reply.ref.call_id or ""):
                call.result = denial(reply.text)
        approved = {pauses[reply.ref.interrupt].task_id for reply in self.results.awaited}
        values = {key: pauses[key].resume_value(its) for key, its in ready.items() if pauses[key].task_id}
        try:
            async with aclosing(self._stream(Command(resume=values) if values else None)) as outputs:
                async for output in outputs:
                    yield output
        except Exception as error:
            # Of several answers, nothing tells which one did not fit its schema.
            if len(values) != 1 or not is_invalid_resume(error):
                raise
            self.replies = [reply for reply in self.replies if reply.ref.interrupt not in values]
        if any(pause.repeats_answers and pause.task_id in approved for pause in self._pauses().values()):
            raise RuntimeError(f"A node interrupted again, and would use its approval twice. {_OWN_TASK}")

    def _ready(self, pauses: dict[str, Pause]) -> dict[str, list[Reply]]:
        """The replies of each interrupt that can be resumed."""
        replies = {key: [reply for reply in self.replies if reply.ref.interrupt == key] for key in pauses}
        ready = {key: its for key, its in replies.items() if pauses[key].can_resume(its)}
        only_denials = all(r.approval_id and not r.approved for its in ready.values() for r in its)
        # The model then gets the denials together with the new message, and replies once.
        return {} if only_denials and self.has_message else ready

    async def _start_over(self) -> Outputs:
        """Run the graph from its start, for new input or from a pause that nothing can resume any more."""
        pauses, notes = self._pauses(), self.notes
        stuck = pauses and all(key not in self.waiting and self._was_asked(key) for key in pauses)
        if notes.input_given and not stuck:
            return
        abandoned = [reply for reply in self.replies if reply.ref.interrupt in pauses]
        gone = set() if self.options.input else inputs.items_to_forget(self.turn, notes)
        # Reading the state decodes all of it, which the usual turn is spared.
        needs_state = pauses or gone or notes.calls or notes.instructions or self._instructions_for_state()
        state = await self._values() if needs_state else {}
        if notes.input_given and (self.options.input or not messages.unanswered(state)):
            # No tool call awaits the outcome, so it goes to the user. The pause lasts until the next message.
            yield "\n".join(dict.fromkeys(inputs.outcome_for_user(self.turn, reply) for reply in abandoned))
            yield MessageBreak()
            return
        if interrupts.open_pauses(self.saver, self.turn.session_key):
            # Unlike new input alone, this keeps the writes of the step's tasks that did finish.
            await self.graph.aupdate_state(self.config, None, as_node=END)
        given = await self._input(state, abandoned, gone)
        notes.input_given = True
        notes.calls.clear()
        self.results.awaited.clear()
        async with aclosing(self._stream(given)) as outputs:
            async for output in outputs:
                yield output

    async def _input(self, state: Any, abandoned: list[Reply], gone: set[str]) -> Any:
        turn, notes = self.turn, self.notes
        items = inputs.unseen(turn, notes)
        update = inputs.results(state, notes, abandoned, items)
        channel: Any = self.graph.channels.get(messages.KEY)
        if self.options.input:
            given = await self._mapped(self.options.input, items)
            if update and channel and isinstance(given, dict):
                given = given | {messages.KEY: update + messages.in_state(given)}
        else:
            # While results are owed, their calls have to stay.
            gone, new = set() if update else gone, update + messages.from_items(items)
            instructions = self._instructions_for_state()
            given = {messages.KEY: inputs.for_messages(turn, notes, channel, state, new, gone, instructions)}
        known = set(notes.items)
        notes.items += [item["id"] for item in items if item["id"] not in known]
        return given

    async def _mapped(self, mapper: Callable[[Turn], Any], items: list[Item]) -> Any:
        abilities = self.options.abilities
        several = sum(item["type"] == "message" for item in self.turn.input) > 1
        takes_one = several and abilities.maps_one_message and "earlier_messages" in abilities.applies
        given = await inputs.mapped(self.turn, mapper, items, takes_one=takes_one)
        if takes_one and not (isinstance(given, dict) and messages.KEY in given):
            raise Unsupported("input", "holds several messages, and this agent can be given only one")
        return given

    def _instructions_for_state(self) -> str | None:
        """Only where no model call can be given them: a node may take them for its own system prompt."""
        wanted = self.turn.instructions
        return (
            wanted if wanted and not self.options.input and not self.options.abilities.steers_models else None
        )

    async def _stream(self, given: Any) -> Outputs:
        self.ran, self.notes.breakpoint, interrupted = True, None, False
        events: Any = self.graph.astream(
            given,
            {"configurable": await self._configurable(), "callbacks": [self.translation.watcher]},
            context=await value_for(self.turn, self.options.context),
            stream_mode=["messages", "tasks", "updates", "custom"],
            subgraphs=True,
            durability="sync",
        )
        try:
            async with aclosing(events):
                async for namespace, mode, data in events:
                    if self.steering.refusal:
                        raise self.steering.refusal
                    for output in self.translation.take(namespace, mode, data):
                        yield output
                    interrupted = interrupted or (mode == "updates" and not namespace and INTERRUPT in data)
                    if mode == "tasks" and "result" in data and not (data["error"] or data["interrupts"]):
                        self.saver.compact()
                        self.unsaved = data["name"]
                    await self._save_step()
        except Exception as error:
            for output in self.translation.finish(failed=True):
                yield output
            if self.steering.refusal not in (None, error):
                raise self.steering.refusal from error
            raise
        for output in self.translation.finish(paused=interrupted):
            yield output
        at_breakpoint = interrupted and not interrupts.open_pauses(self.saver, self.turn.session_key)
        if at_breakpoint and (nodes := (await self.graph.aget_state(self.config)).next):
            calls = [{"name": c.name, "arguments": c.arguments} for c in self.notes.open_calls.values()]
            self.notes.breakpoint = Breakpoint(str(uuid4()), {"next": list(nodes), "tool_calls": calls})

    async def _configurable(self) -> dict[str, Any]:
        values = await value_for(self.turn, self.options.configurable) or {}
        if key := own_key_in(values):
            raise ValueError(f"configurable= gave the key {key!r}, which only the host may set.")
        return {**values, **self.config["configurable"]}

    async def _save_step(self) -> None:
        # Any other turn either ends or leaves no trace, so its middle steps would never be read.
        saves = self.turn.resumable and not self.options.has_breakpoints
        if saves and self.unsaved and self.translation.settled:
            label, self.unsaved = self.unsaved, None
            await self.saver.save(label)

    async def _conclude(self) -> Outputs:
        pauses, notes = self._pauses(), self.notes
        fresh = [pause for key, pause in pauses.items() if not self._was_asked(key)]
        # A node's tools take its answers in whatever order they ask, so the wrong one could be approved.
        if any(p.approvals and self.translation.watcher.tools_by_task[p.task_id or ""] > 1 for p in fresh):
            raise RuntimeError(f"A node asked for approval while it ran several tools. {_OWN_TASK}")
        for output in await self._last_outputs() if self.ran and not pauses else ():
            yield output
        for output in interrupts.ask(fresh, notes.open_calls):
            yield output
        if self.translation.cut_short:
            yield self.translation.cut_short
        notes.held = [reply for reply in self.replies if reply.ref.interrupt in pauses]
        notes.concluded = True

    async def _last_outputs(self) -> list[Output]:
        """The last outputs, once the graph has reached its end."""
        outputs: list[Output] = [
            # A breakpoint is no tool.
            ToolCall(
                reply.name,
                reply.arguments,
                approval_id=reply.approval_id,
                record=reply.name != interrupts.BREAKPOINT,
            )
            for reply in self.results.awaited
        ]
        if not self.resumed_pause and not self.turn.resumed:
            self.steering.check_applied()
        direct = self._direct_results()
        state = await self._values() if self.options.output or self.notes.open_calls or direct else {}
        last = next(messages.parse(messages.in_state(state)[-1:]), None)
        if isinstance(last, ToolMessage) and last.tool_call_id in direct and last.status != "error":
            outputs += [str(last.text), MessageBreak()]
        if self.options.output and (reply := self.options.output(state)) is not None:
            outputs += [*reply_of(reply, json_text), MessageBreak()]
        calls, offered = messages.unanswered(state), {tool["name"] for tool in self.turn.tools}
        for call_id in self.notes.calls.keys() - {call["id"] for call in calls}:
            del self.notes.calls[call_id]
        return outputs + [
            FunctionCall(c["name"], c["args"], call_id=c["id"]) for c in calls if c["name"] in offered
        ]

    def _direct_results(self) -> set[str]:
        """The calls of this turn whose tool has `return_direct`, which makes its result the reply."""
        tools, calls = self.options.abilities.tools, self.notes.calls
        shown = () if self.options.output else self.results.shown & calls.keys()
        return {key for key in shown if getattr(tools.get(calls[key].name), "return_direct", False)}

    def _pauses(self) -> dict[str, Pause]:
        pauses = interrupts.open_pauses(self.saver, self.turn.session_key)
        return {key: pause for key, pause in pauses.items() if not pause.is_clients}

    def _was_asked(self, key: str) -> bool:
        return key in self.waiting or any(reply.ref.interrupt == key for reply in self.replies)

    async def _values(self) -> Any:
        return (await self.graph.aget_state(self.config)).values
