"""Every use of the Agents SDK's private names. Check these when its version changes."""

import asyncio
import copy
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import agents.tool
from agents import Agent, FunctionTool, Handoff, RunResultStreaming, agent_tool_state
from agents.mcp import MCPUtil
from agents.mcp._compat import result_is_error
from agents.models.chatcmpl_stream_handler import ChatCmplStreamHandler
from agents.run_internal import run_loop, tool_actions, tool_execution
from agents.tool_context import ToolContext
from openai.types.responses.response import IncompleteDetails

_CUT_SHORT = {
    "length": IncompleteDetails(reason="max_output_tokens"),
    "content_filter": IncompleteDetails(reason="content_filter"),
}


def target_of(handoff: Handoff[Any, Any]) -> Any:
    """RunState follows the same reference. A Handoff that was built by hand has none."""
    return handoff._agent_ref and handoff._agent_ref()


def set_target(handoff: Handoff[Any, Any], agent: Agent[Any]) -> None:
    handoff._agent_ref = weakref.ref(agent)


def input_guardrails_pending(result: RunResultStreaming) -> bool:
    return result._initial_input_guardrails_pending


def input_guardrails_task(result: RunResultStreaming) -> asyncio.Task[Any] | None:
    return result._input_guardrails_task


def agent_behind(tool: object) -> Any:
    return getattr(tool, "_agent_instance", None)


def give_own_settings(agent: Agent[Any], model: Any) -> None:
    """Give a copy of an agent settings that can be changed in place.

    Replaced, the defaults of an agent without settings would count as chosen, and be sent to any model.
    """
    if agent._uses_implicit_model_settings():
        blank = Agent[Any](agent.name, model=model)
        agent.model_settings = blank.model_settings
        agent._implicit_model_settings = blank._implicit_model_settings
    else:
        agent.model_settings = copy.copy(agent.model_settings)


def mcp_annotations(tool: FunctionTool) -> Any:
    return tool._mcp_annotations


def mcp_tool_name(tool: FunctionTool) -> str | None:
    """What its server calls it."""
    return tool._mcp_tool_binding[1] if tool._mcp_tool_binding else None


def mcp_server_name(tool: FunctionTool) -> str | None:
    return tool._tool_origin.mcp_server_name if tool._tool_origin else None


def has_paused_inside(context: ToolContext[Any]) -> bool:
    """Whether this call is of an agent that waits for an approval."""
    scope = agent_tool_state.get_agent_tool_state_scope(context)
    inner = context.tool_call and agent_tool_state.peek_agent_tool_run_result(
        context.tool_call, scope_id=scope
    )
    return bool(getattr(inner, "interruptions", None))


def is_error(invocation: Any) -> bool:
    return bool(invocation.is_sdk_generated_error)


def with_output(invocation: Any, change: Callable[[Any], Any]) -> Any:
    output = change(invocation.output)
    return invocation if output is invocation.output else replace(invocation, output=output)


def wrap_function_calls(
    around: Callable[[FunctionTool, ToolContext[Any], Callable[[], Awaitable[Any]]], Awaitable[Any]],
    on_failure: Callable[[BaseException | str], None],
) -> None:
    """Have `around` run each function tool. `on_failure` hears of the errors that the SDK turns into text."""
    execution: Any = tool_execution
    invoke = execution._invoke_function_tool_with_metadata
    explain = agents.tool.maybe_invoke_function_tool_failure_error_function
    util: Any = MCPUtil
    read_result = util._extract_custom_data

    @wraps(invoke)
    async def invoke_inside(**call: Any) -> Any:
        return await around(call["function_tool"], call["context"], partial(invoke, **call))

    @wraps(explain)
    async def note_and_explain(**failure: Any) -> Any:
        on_failure(failure["error"])
        return await explain(**failure)

    @wraps(read_result)
    async def note_and_read(**call: Any) -> Any:
        if result_is_error(result := call["result"]):
            on_failure("\n".join(part.text for part in result.content if part.type == "text"))
        return await read_result(**call)

    util._extract_custom_data = staticmethod(note_and_read)
    execution._invoke_function_tool_with_metadata = invoke_inside
    agents.tool.maybe_invoke_function_tool_failure_error_function = note_and_explain


def watch_other_tools(
    on_handled: Callable[[BaseException], None], on_raised: Callable[[Any, Exception], Awaitable[None]]
) -> None:
    """`on_handled` hears, in its task, of an error that becomes a tool's result. `on_raised` of the rest."""
    actions: Any = tool_actions
    as_text = actions.format_shell_error

    @wraps(as_text)
    def note_and_format(error: BaseException) -> Any:
        on_handled(error)
        return as_text(error)

    def watch(kind: Any, tool_of: Callable[[dict[str, Any]], Any]) -> None:
        execute = kind.execute

        @wraps(execute)
        async def watched(**call: Any) -> Any:
            try:
                return await execute(**call)
            except Exception as error:
                await on_raised(tool_of(call), error)
                raise

        kind.execute = staticmethod(watched)

    actions.format_shell_error = note_and_format
    watch(actions.ComputerAction, lambda call: call["action"].computer_tool)
    watch(actions.LocalShellAction, lambda call: call["call"].local_shell_tool)


def wrap_model_calls(around: Callable[[Any, Any, Any, bool], Any]) -> None:
    """`around` gets each attempt's model, its ModelInputData, its result, and whether that is a stream."""

    def wrap(name: str, key: str) -> None:
        with_retry = getattr(run_loop, name)

        @wraps(with_retry)
        def with_each_wrapped(**call: Any) -> Any:
            attempt = call[key]
            held = dict(zip(attempt.__code__.co_freevars, attempt.__closure__, strict=True))
            model, given = held["model"].cell_contents, held["filtered"].cell_contents
            return with_retry(**call | {key: lambda: around(model, given, attempt(), key == "get_stream")})

        setattr(run_loop, name, with_each_wrapped)

    wrap("get_response_with_retry", "get_response")
    wrap("stream_response_with_retry", "get_stream")


def report_finish_reasons() -> None:
    """The SDK drops the `finish_reason` of Chat Completions. This puts it into `incomplete_details`."""
    handle = ChatCmplStreamHandler.handle_stream.__func__  # type: ignore[attr-defined]

    async def handle_stream(
        cls: type, response: Any, stream: Any, *rest: Any, **keywords: Any
    ) -> AsyncGenerator[Any, None]:
        async def chunks() -> AsyncGenerator[Any, None]:
            async for chunk in stream:
                for choice in chunk.choices or ():
                    if not choice.index and choice.finish_reason in _CUT_SHORT:
                        response.incomplete_details = _CUT_SHORT[choice.finish_reason]
                yield chunk

        async with (
            aclosing(chunks()) as read,
            aclosing(handle(cls, response, read, *rest, **keywords)) as events,
        ):
            async for event in events:
                yield event

    ChatCmplStreamHandler.handle_stream = classmethod(handle_stream)  # type: ignore[assignment]
