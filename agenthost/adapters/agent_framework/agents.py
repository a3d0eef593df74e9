"""Runs an agent on its own messages, which the host keeps."""

import inspect
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, aclosing
from typing import Any

from agent_framework import (
    AgentResponse,
    AgentResponseUpdate,
    AgentSession,
    Content,
    FunctionInvocationContext,
    FunctionTool,
    InMemoryHistoryProvider,
    Message,
    MiddlewareFailure,
    MiddlewareTermination,
    RawAgent,
    ResponseStream,
    function_middleware,
)

from agenthost import Adapter, FunctionCall, Inspection, MessageBreak, Output, ToolCall, Turn
from agenthost.adapters import (
    INPUTS,
    STORED_OUTPUT,
    WORKFLOW_CHECKPOINTING,
    ToolList,
    Transcript,
    transcribed,
)
from agenthost.adapters.agent_framework import (
    actions,
    batches,
    history,
    known_tools,
    messages,
    opening,
    options,
    providers,
    sessions,
    steering,
)
from agenthost.adapters.agent_framework.discovery import Parts
from agenthost.adapters.agent_framework.guard import WorkflowGuard
from agenthost.adapters.agent_framework.replies import TOOL_FAILED, Reply, approval_request, arguments_of
from agenthost.adapters.agent_framework.results import WholeResults, replacing
from agenthost.adapters.agent_framework.toolboxes import toolbox_tools

logger = logging.getLogger(__name__)

CODEC = "agent-framework.messages/1"
# In the transcript's notes, once a wrapper has been seen to pass its session on to a chat agent.
_PASSES_SESSION = "passes_session"


class AgentAdapter(Adapter):
    """Serves a chat agent, or anything else with `run` and `create_session`, such as a wrapper."""

    def __init__(self, agent: Any, parts: Parts, *, may_store: bool) -> None:
        self.agent, self.parts, self.may_store = agent, parts, may_store
        self.is_chat_agent = isinstance(agent, RawAgent)
        self.client: type = type(parts.agents[0].client) if parts.agents else object
        self.keywords = _keywords_of(agent.run)
        # Of several agents behind a wrapper, the host cannot know which one gives the answer.
        self.has_one_model = self.is_chat_agent or len(parts.agents) == 1
        # Without a chat agent to pass them to, `**kwargs` most likely swallows them.
        keywords = self.keywords if parts.agents else inspect.signature(agent.run).parameters
        self.takes_options = self.has_one_model or "options" in keywords
        sources = {
            providers.source_of(one) for one in (parts.agents[:1] if self.is_chat_agent else parts.agents)
        }
        # Where in the session the history goes. Without such a place, it is part of the input.
        self.source = sources.pop() if len(sources) == 1 and self.takes_options else None
        if not self.is_chat_agent:
            steering.attach_to(parts.agents)

    async def inspect(self) -> Inspection:
        problems = options.storage_problems(self.parts.agents, allowed=self.may_store)
        if not self.is_chat_agent and (provider := self._own_history()):
            cause = f"Its {provider} would show the model the history that the host supplies a second time."
            problems.setdefault(STORED_OUTPUT, f"{cause} Remove it, or give it load_messages=False.")
        if self.parts.workflows:
            problems[WORKFLOW_CHECKPOINTING] = (
                "It runs a workflow whose checkpoints the host cannot redirect, and which all users would "
                "share. Register the workflow itself, or a wrapper around workflow.as_agent()."
            )
        # Only a chat agent can be stopped between an approved tool and the next model call.
        together = "middleware" not in self.keywords
        return Inspection(
            applies=self._applies(),
            problems=problems,
            answers_together=together,
            tools=self.parts.tool_names,
            filters_results=self.parts.has_middleware or not self.is_chat_agent,
            unseen_effects=actions.has_unseen_effects(self.agent),
        )

    async def list_tools(self) -> ToolList:
        return known_tools.tools_of(self.parts)

    def _applies(self) -> frozenset[str]:
        fields = {"instructions", *INPUTS, *({"tools"} & self.keywords if self.takes_options else ())}
        if self.takes_options:
            fields |= options.fields_of(options.accepted_by(self.client))
        # Only a chat agent's calls can be stopped.
        limits = {"tool_choice", "max_tool_calls"}
        fields = fields | limits if self.parts.agents and self.takes_options else fields - limits
        if not messages.is_sent(self.client, Content.from_data(b"", "audio/wav"), in_result=False):
            fields.remove("input_audio")
        return frozenset(fields)

    def _own_history(self) -> str | None:
        for agent in self.parts.agents:
            for provider in filter(sessions.loads_history, agent.context_providers):
                if not isinstance(provider, InMemoryHistoryProvider):
                    return type(provider).__name__
        return None

    def opened(self) -> AbstractAsyncContextManager[Any]:
        return opening.opened([self.agent], self.parts.agents)

    def run(self, turn: Turn) -> AsyncGenerator[Output, None]:
        return transcribed(turn, CODEC, history.convert, lambda kept: _Run(self, turn, kept).outputs())


class _Run:
    """One turn of an agent."""

    def __init__(self, adapter: AgentAdapter, turn: Turn, transcript: Transcript) -> None:
        self._adapter, self._turn, self._transcript = adapter, turn, transcript
        self._options = options.requested(turn, options.accepted_by(adapter.client))
        steered = self._options if adapter.takes_options else {}
        self._steering = steering.Steering(turn, steered, supplies=adapter.has_one_model)
        self._whole_results = WholeResults()
        approved = (one for one in turn.approvals if one.approved)
        by_call = {one.ref["function_call"].get("call_id"): one for one in approved}
        self._reply = Reply(by_call, announces=bool(adapter.parts.agents))
        # The names of the functions that the client runs.
        self._functions: set[str] = set()
        # The whole history, as this turn leaves it.
        self._kept: list[Message] = []
        self._is_paused = bool(turn.waiting)

    async def outputs(self) -> AsyncGenerator[Output, None]:
        turn, transcript, guard = self._turn, self._transcript, WorkflowGuard()
        actions.record_tools(turn)
        session = await sessions.restore(self._adapter.agent, turn)
        past = history.Past(transcript.past)
        earlier, new = list(past.messages), history.load(transcript.new)
        if transcript.paused:
            batch = batches.Batch.from_json(transcript.paused)
            earlier = [] if transcript.paused["holds_past"] else earlier
        else:
            cut = _start_of_input(turn, new)
            earlier, new = earlier + new[:cut], new[cut:]
            batch = await batches.Batch.from_items(turn, new)
        new = batch.settle(turn, session) + new
        earlier += batch.messages
        if batch.client_ids and not turn.waiting:
            transcript.postpone_new()  # Those outputs may still come.
            batch.client_ids.clear()
        self._reply.calls |= {call.call_id: call for call in batch.held}
        results = [content for content in history.contents_of(new) if content.type == "function_result"]
        self._kept, words = earlier + new, history.words_in(earlier + new)

        if not turn.waiting or any(decision.approved for decision in turn.approvals):
            async with aclosing(self._follow(session, earlier, new)) as outputs:
                async for output in outputs:
                    yield output
        guard.finish()
        self._steering.finish()

        # If no tool ran, a result that is missing was stopped by a guard, and stays out.
        spare = results + self._reply.results if turn.waiting or self._reply.results else []
        self._kept = history.tidied(self._kept, spare)
        for output in self._asks(batch, session):
            yield output
        self._keep(batch, past, words)
        sessions.keep(session, turn, self._adapter.parts.agents, may_store=self._adapter.may_store)

    async def _follow(
        self, session: AgentSession, earlier: list[Message], new: list[Message]
    ) -> AsyncGenerator[Output, None]:
        adapter, notes = self._adapter, self._transcript.notes
        in_session = adapter.source and (adapter.is_chat_agent or notes.get(_PASSES_SESSION))
        if adapter.source and in_session:
            session.state.setdefault(adapter.source, {})["messages"] = earlier
        updates: list[AgentResponseUpdate] = []
        stream = await self._start(session, new if in_session else earlier + new)
        async with closing(stream):
            async for update in stream:
                updates += [] if in_session else [update]
                for output in self._reply.take(update):
                    yield self._steering.marked(output)
            final = await stream.get_final_response() if isinstance(stream, ResponseStream) else None
        if (texts := self._whole_results.replacement(final)) is not None:
            yield MessageBreak()
            for output in replacing(self._turn, texts):
                yield output
        stored = session.state.get(adapter.source or "", {}).pop("messages", [])
        if stored and not in_session:
            notes[_PASSES_SESSION] = True
        self._kept = (
            stored if stored or in_session else self._kept + AgentResponse.from_updates(updates).messages
        )

    async def _start(self, session: AgentSession, given: list[Message]) -> Any:
        adapter, turn, agent = self._adapter, self._turn, self._adapter.agent
        agents = adapter.parts.agents
        own = [tool for one in agents for tool in one.default_options.get("tools", ())]
        own += [tool for one in agents for server in one.mcp_tools for tool in server.functions]
        tools = await toolbox_tools(turn)
        declared = [tool for tool in own + tools if isinstance(tool, FunctionTool)]
        turn.refuse_forcing(tool.name for tool in declared if not tool.declaration_only)
        from_client = options.client_tools(turn, {tool.name for tool in declared})
        self._functions = {tool.name for tool in declared + from_client if tool.declaration_only}
        # An agent that is built on no chat agent can only be asked not to store.
        requested: dict[str, Any] = self._options | ({} if agents or adapter.may_store else {"store": False})
        if turn.instructions and not adapter.takes_options:
            given = [Message("system", [requested.pop("instructions")]), *given]
        if adapter.is_chat_agent:
            agent = await providers.with_history_in_session(agent)
            agent.context_providers.append(self._steering)
            if agent.middleware:
                agent.middleware = self._whole_results.around(agent.middleware)
        else:
            self._steering.reach_wrapped_agents()
        keywords = {
            "options": requested,
            "tools": tools + from_client,
            "middleware": [_stop_before_the_model] if turn.waiting else [],
        }
        keywords = {name: value for name, value in keywords.items() if value and name in adapter.keywords}
        return await started(agent.run(given, stream=True, session=session, **keywords))

    def _asks(self, batch: batches.Batch, session: AgentSession) -> Iterator[Output]:
        """Also records in `batch` what stays open."""
        requests = [*self._reply.requests, *batches.queued_requests(session)]
        held = batches.held_calls(session)
        refusals = {}
        for call in [*(one.function_call for one in requests if one.function_call), *held]:
            if not call.hosted and (refusal := self._steering.refusal(call)):
                refusals[call.call_id] = messages.result_of(call.call_id or "", refusal)
                yield ToolCall(call.name or "", arguments_of(call), error=refusal, record=False)
        self._kept = history.tidied(self._kept, refusals.values()) if refusals else self._kept
        batch.held = batch.held if self._turn.waiting else []
        batch.held += [call for call in held if call.call_id not in refusals]
        for request in requests:
            if request.function_call and request.function_call.call_id not in refusals:
                self._is_paused = True
                yield approval_request(request, request.to_dict())
        for call in self._reply.calls.values():
            if call.name and call.name in self._functions:
                self._is_paused = True
                yield FunctionCall(call.name, arguments_of(call), call_id=call.call_id)
                # The host replaces an id that a client could not send back.
                shown = [item for item in self._turn.output if item["type"] == "function_call"]
                batch.client_ids[call.call_id or ""] = shown[-1]["call_id"]

    def _keep(self, batch: batches.Batch, loaded: history.Past, words_before: set[str]) -> None:
        kept, transcript = self._kept, self._transcript
        if not self._is_paused:
            kept = history.without(kept, history.open_calls(kept))
        dumped, past = loaded.dump(kept), transcript.past
        if filtered := not words_before <= history.words_in(kept):
            # A reply's parts are one text in its item.
            transcript.note_filter([dumped, ["".join(one.text or "" for one in m.contents) for m in kept]])
        rewritten = dumped[: len(past)] != past
        added = dumped if rewritten else dumped[len(past) :]
        if self._is_paused:
            # A user who moves on goes back to `past`, which is better than items unless a filter changed it.
            paused = batch.to_json(added) | {"holds_past": rewritten}
            transcript.keep_paused(paused, replaces_past=rewritten and filtered)
        else:
            transcript.keep(added, replaces_past=rewritten)


def _start_of_input(turn: Turn, converted: list[Message]) -> int:
    """Memories and guards see each message once, also where the history had to be converted."""
    cut = max(len(converted) - messages.count_new_messages(turn), 0)
    if not turn.approvals and not turn.waiting and all(item["type"] == "message" for item in turn.input):
        while cut and converted[cut - 1].role in ("user", "system"):  # It was posted, and never answered.
            cut -= 1
    return cut


async def started(stream: Any) -> Any:
    """A wrapper's `run` may be a coroutine function that returns the stream."""
    return await stream if inspect.iscoroutine(stream) else stream


def closing(stream: Any) -> AbstractAsyncContextManager[Any]:
    """Closing a stream ends its request to the model."""
    return stream if isinstance(stream, ResponseStream) else aclosing(stream)


@function_middleware
async def _stop_before_the_model(
    context: FunctionInvocationContext, call_next: Callable[[], Awaitable[None]]
) -> None:
    """The model is not called until the rest of the batch has been decided."""
    try:
        await call_next()
    except (MiddlewareTermination, MiddlewareFailure):
        raise
    except Exception:
        logger.exception("The tool %s failed", context.function.name)
        call_id = context.metadata["call_id"]
        failed = Content.from_function_result(call_id, result=TOOL_FAILED, exception=TOOL_FAILED)
        raise MiddlewareTermination(result=failed) from None
    raise MiddlewareTermination


def _keywords_of(run: Callable[..., Any]) -> set[str]:
    parameters = inspect.signature(run).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return {"options", "tools", *parameters}
    return set(parameters)
