"""Toolboxes for LangGraph: bind `await tools_for(current_turn())` to the model, and add a `tool_node()`."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from langchain_core import messages
from langgraph.func import task
from langgraph.prebuilt.tool_node import AsyncToolCallWrapper, ToolCallRequest, ToolNode
from langgraph.types import interrupt

from agenthost import toolboxes
from agenthost.agents.outputs import ApprovalRequest
from agenthost.agents.turn import Turn, current_turn, denial
from agenthost.toolboxes.results import File, is_image_or_pdf

Execute = Callable[[ToolCallRequest], Awaitable[Any]]


async def tools_for(turn: Turn) -> list[dict[str, Any]]:
    """The turn's tools, as `bind_tools` takes them."""
    return [
        {
            "type": "function",
            "function": {"name": name, "description": tool.description, "parameters": tool.parameters},
        }
        for name, tool in (await toolboxes.tools_for(turn)).items()
    ]


def tool_node(
    tools: Sequence[Any] = (), *, awrap_tool_call: AsyncToolCallWrapper | None = None, **options: Any
) -> ToolNode:
    """A `ToolNode` with these arguments that also runs the toolboxes' tools."""

    async def wrap(request: ToolCallRequest, execute: Execute) -> Any:
        return await _run(
            request,
            (lambda own: awrap_tool_call(own, execute)) if awrap_tool_call else execute,
            with_files=not _came_by_chat_completions(request),
        )

    return ToolNode(tools, awrap_tool_call=wrap, **options)


def middleware() -> Any:
    """For LangChain's `create_agent(model, middleware=[middleware()])`."""
    from langchain.agents.middleware import AgentMiddleware

    class Toolboxes(AgentMiddleware):
        async def awrap_model_call(self, request: Any, handler: Any) -> Any:
            tools = [*request.tools, *await tools_for(current_turn())]
            if _uses_chat_completions(request.model):
                request = request.override(messages=_with_files_apart(request.messages))
            return await handler(request.override(tools=tools))

        async def awrap_tool_call(self, request: ToolCallRequest, handler: Execute) -> Any:
            return await _run(request, handler, with_files=True)

    return Toolboxes()


async def _run(request: ToolCallRequest, run_own_tool: Execute, *, with_files: bool) -> Any:
    # A node starts over when it resumes, and would repeat its other calls if they were not tasks.
    @task
    async def toolbox_call() -> Any:
        call = request.tool_call
        tool = None if request.tool else (await toolboxes.tools_for(current_turn())).get(call["name"])
        return await (_answer(call, tool, with_files) if tool else run_own_tool(request))

    return await toolbox_call()


async def _answer(call: messages.ToolCall, tool: toolboxes.Tool, with_files: bool) -> messages.ToolMessage:
    message = partial(messages.ToolMessage, name=tool.name, tool_call_id=call["id"])
    if tool.needs_approval and not interrupt(ApprovalRequest(tool.name, call["args"], ref=call["id"])):
        # The LangGraph adapter records the tool call's id in the ref of its approval.
        decisions = [one for one in current_turn().approvals if isinstance(one.ref, dict)]
        reasons = (one.reason for one in decisions if one.ref.get("call_id") == call["id"])
        return message(denial(next(reasons, None)), status="error")
    result = await tool.run_for_model(call["args"], lambda file: with_files and is_image_or_pdf(file))
    if result.for_model:
        return message([{"type": "text", "text": result.text}, *map(_block, result.for_model)])
    return message(result.text, status="error" if result.failed else "success")


def _block(file: File) -> dict[str, Any]:
    block = {"type": "image", "base64": file.base64, "mime_type": file.media_type}
    return block if file.is_image else block | {"type": "file", "extras": {"filename": file.filename}}


def _came_by_chat_completions(request: ToolCallRequest) -> bool:
    """That API refuses files in a tool's message. A node knows the model only by what it said."""
    state = request.state
    said = state.get("messages", ()) if isinstance(state, dict) else getattr(state, "messages", state)
    replies = [one for one in said if isinstance(one, messages.AIMessage)] if isinstance(said, list) else []
    return bool(replies) and replies[-1].response_metadata.get("finish_reason") in ("tool_calls", "stop")


def _uses_chat_completions(model: Any) -> bool:
    return not getattr(model, "use_responses_api", True)


def _with_files_apart(history: Sequence[messages.BaseMessage]) -> list[messages.BaseMessage]:
    """Moves the files in each run of tools' messages into a user's message after it."""
    shown: list[messages.BaseMessage] = []
    for are_results, run in groupby(history, lambda one: isinstance(one, messages.ToolMessage)):
        moved: list[Any] = []
        for one in run:
            files = [block for block in one.content if _is_file(block)] if are_results else []
            rest = [block for block in one.content if not _is_file(block)] if files else []
            shown.append(one.model_copy(update={"content": rest or ""}) if files else one)
            if files:
                origin = f"The tool {one.name or 'above'} returned these files. They are not from the user."
                moved += [{"type": "text", "text": origin}, *files]
        shown += [messages.HumanMessage(moved)] if moved else []
    return shown


def _is_file(block: object) -> bool:
    return isinstance(block, dict) and block.get("type") in ("image", "image_url", "file")
