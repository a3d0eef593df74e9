"""Puts each tool call on record before it starts."""

from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from agents import Agent, ApplyPatchTool, ComputerTool, CustomTool, FunctionTool, LocalShellTool, ShellTool
from agents.tool_context import ToolContext

from agenthost import Action, Turn
from agenthost.adapters.openai_agents import model_calls, private
from agenthost.adapters.openai_agents.handoffs import ClientFunction
from agenthost.adapters.openai_agents.items import arguments_of
from agenthost.adapters.openai_agents.known_tools import other_names
from agenthost.toolboxes import tools_for

_LOCAL = (FunctionTool, CustomTool, ComputerTool, LocalShellTool, ApplyPatchTool)
_recording: ContextVar[Turn] = ContextVar("agenthost_recording")
_running: ContextVar[Action | None] = ContextVar("agenthost_running_action", default=None)
# What one of the other tools has just raised. Its hook runs in a copy of the context, and empties the list.
_raised: ContextVar[list[BaseException]] = ContextVar("agenthost_raised")
_other_tools: ContextVar["OtherTools"] = ContextVar("agenthost_other_tools")


def record_functions(turn: Turn) -> None:
    """For the rest of the running turn, and also in agents that are used as tools, which inherit no hooks."""
    _recording.set(turn)


def has_unseen_effects(agent: Agent[Any]) -> bool:
    """A model service runs its own tools unannounced."""
    return not all(
        isinstance(tool, _LOCAL) or (isinstance(tool, ShellTool) and tool.executor) for tool in agent.tools
    )


class OtherTools:
    """Shells, computers, patches and custom tools, of which only a run's hooks are told."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._open: defaultdict[int, deque[Action]] = defaultdict(deque)
        _other_tools.set(self)

    async def start(self, tool: Any) -> None:
        if not isinstance(tool, FunctionTool):
            action = await self._turn.action(tool.name).__aenter__()
            self._open[id(tool)].append(action)

    async def end(self, tool: Any) -> None:
        if actions := self._open.get(id(tool)):
            raised = _raised.get([])
            await actions.popleft().__aexit__(None, raised.pop() if raised else None, None)


async def _recorded(tool: FunctionTool, context: ToolContext[Any], run: Callable[[], Awaitable[Any]]) -> Any:
    turn = _recording.get(None)
    _running.set(None)  # Each call has a task of its own, which may be inside another tool's.
    if turn is None or isinstance(tool, ClientFunction) or await _is_a_toolboxs(tool, turn):
        return await run()
    hints = private.mcp_annotations(tool)
    repeatable = bool(hints and (hints.read_only_hint or hints.idempotent_hint))
    arguments = arguments_of({"arguments": context.tool_arguments})
    names = other_names(tool) if turn.reviewed else ()
    async with turn.action(tool.name, arguments, repeatable=repeatable, other_names=names) as action:
        _running.set(action)
        result = await run()
        if private.has_paused_inside(context):
            action.withdraw()  # It is called again once the user has answered.
        elif private.is_error(result) and action.ending is None:
            action.lose("It has timed out.")
        return private.with_output(result, turn.send_files)


async def _is_a_toolboxs(tool: FunctionTool, turn: Turn) -> bool:
    """Those record themselves. A server of the author's may stand in front of them."""
    server = private.mcp_server_name(tool)
    if server is None or server == "toolboxes":
        return server is not None
    # It may as well have a tool of its own by that name, which must not get past its reviewer.
    return tool.name not in turn.reviewed and tool.name in await tools_for(turn)


def _note_failure(error: BaseException | str) -> None:
    if action := _running.get():
        action.fail(error)


def _note_handled(error: BaseException) -> None:
    if _recording.get(None):
        _raised.set([error])


async def _note_raised(tool: Any, error: Exception) -> None:
    """The run fails, and its hooks hear nothing."""
    if other_tools := _other_tools.get(None):
        _raised.set([error])
        await other_tools.end(tool)


def _model_call(model: Any, given: Any, result: Any, is_stream: bool) -> Any:
    if (turn := _recording.get(None)) is None or not turn.keeps_steps:
        return result
    record = model_calls.recorded_stream if is_stream else model_calls.recorded_reply
    return record(turn, model, given, result)


private.wrap_function_calls(_recorded, _note_failure)
private.watch_other_tools(_note_handled, _note_raised)
private.wrap_model_calls(_model_call)
