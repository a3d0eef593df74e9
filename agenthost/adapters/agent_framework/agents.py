"""Runs an agent on the history that the host supplies."""

import copy
import inspect
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, aclosing
from typing import Any

from agent_framework import (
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

from agenthost import Adapter, FunctionCall, Inspection, Output, Turn
from agenthost.adapters import CONSTRAINTS, HINTS, INPUTS, STORED_OUTPUT, WORKFLOW_CHECKPOINTING
from agenthost.adapters.agent_framework import batches, options, sessions
from agenthost.adapters.agent_framework.discovery import Parts
from agenthost.adapters.agent_framework.guard import WorkflowGuard
from agenthost.adapters.agent_framework.messages import history_and_input
from agenthost.adapters.agent_framework.replies import TOOL_FAILED, Reply, approval_request, arguments_of
from agenthost.adapters.agent_framework.toolboxes import toolbox_tools

logger = logging.getLogger(__name__)


class AgentAdapter(Adapter):
    """Serves a chat agent, or anything else with `run` and `create_session`, such as a wrapper."""

    def __init__(self, agent: Any, parts: Parts, *, may_store: bool) -> None:
        self._agent, self._parts, self._may_store = agent, parts, may_store
        self._is_chat_agent = isinstance(agent, RawAgent)
        client: type = type(parts.agents[0].client) if parts.agents else object
        self._accepted = options.accepted_by(client)
        # An agent that is built on no chat agent can only be asked not to store.
        self._always = {} if parts.agents or may_store else {"store": False}
        self._keywords = _keywords_of(agent.run)

    async def inspect(self) -> Inspection:
        problems = options.storage_problems(self._parts.agents, allowed=self._may_store)
        if not self._is_chat_agent and (provider := self._own_history()):
            cause = f"Its {provider} would show the model the history that the host supplies a second time."
            problems.setdefault(STORED_OUTPUT, f"{cause} Remove it, or give it load_messages=False.")
        if self._parts.workflows:
            problems[WORKFLOW_CHECKPOINTING] = (
                "It runs a workflow whose checkpoints the host cannot redirect, and which all users would "
                "share. Register the workflow itself, or a wrapper around workflow.as_agent()."
            )
        # Only a chat agent can be stopped between an approved tool and the next model call.
        together = "middleware" not in self._keywords
        return Inspection(
            applies=CONSTRAINTS | INPUTS | HINTS,
            problems=problems,
            answers_together=together,
            tools=self._parts.tool_names,
        )

    def _own_history(self) -> str | None:
        for agent in self._parts.agents:
            for provider in filter(sessions.loads_history, agent.context_providers):
                if not isinstance(provider, InMemoryHistoryProvider):
                    return type(provider).__name__
        return None

    async def run(self, turn: Turn) -> AsyncGenerator[Output, None]:
        approved = [(batches.recorded_request(one), one) for one in turn.approvals if one.approved]
        if turn.waiting and not approved:
            return
        guard = WorkflowGuard()
        session = await sessions.restore(self._agent, turn)
        history, new = history_and_input(turn)
        batch = await batches.Batch.reopen(turn)
        batches.release([request for request, _ in approved], batch, session, history, new)

        reply = Reply({asked.function_call.call_id: one for asked, one in approved if asked.function_call})
        reply.calls |= {call.call_id: call for call in batch.held}
        functions, stream = await self._start(turn, session, history, new)
        async with closing(stream):
            async for update in stream:
                for output in reply.take(update):
                    yield output
        guard.finish()

        asked: list[Output] = [approval_request(request, request.to_dict()) for request in reply.requests]
        for call in reply.calls.values():
            if call.name and call.name in functions:
                asked.append(FunctionCall(call.name, arguments_of(call), call_id=call.call_id))
        if asked and isinstance(stream, ResponseStream):
            await batches.Batch.left_by(await stream.get_final_response(), session).save(turn)
        for output in asked:
            yield output
        sessions.keep(session, turn, self._parts.agents, may_store=self._may_store)

    async def _start(
        self, turn: Turn, session: AgentSession, history: list[Message], new: list[Message]
    ) -> tuple[set[str], Any]:
        """The names of the functions that the client runs, and the agent's stream."""
        own = [tool for agent in self._parts.agents for tool in agent.default_options.get("tools", ())]
        tools = await toolbox_tools(turn)
        declared = [tool for tool in own + tools if isinstance(tool, FunctionTool)]
        from_client = options.client_tools(turn, {tool.name for tool in declared})
        given = {
            "options": options.requested(turn, self._accepted) | self._always,
            "tools": tools + from_client,
            "middleware": [_stop_before_the_model] if turn.waiting else [],
        }
        keywords = {name: value for name, value in given.items() if value and name in self._keywords}
        agent = self._agent
        if self._is_chat_agent:
            # As context rather than input, so that memories and guards see each message once.
            others = [one for one in agent.context_providers if not sessions.loads_history(one)]
            agent = copy.copy(agent)
            agent.context_providers = [sessions.HostHistory(history), *others]
        else:
            new = history + new
        functions = {tool.name for tool in declared + from_client if tool.declaration_only}
        return functions, await started(agent.run(new, stream=True, session=session, **keywords))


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
