"""Wraps LangChain's chat models and tools, since a graph has no other place that all of its calls pass.

Outside a graph's turn the wrappers do nothing, and inside one of its tools they only record other tools.
"""

from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool

from agenthost import Action, Turn, current_turn
from agenthost.adapters.langgraph import actions, private, providers
from agenthost.adapters.langgraph.steering import ModelCall, Steering

_by_turn: dict[Turn, Steering] = {}
_in_tool: ContextVar[bool] = ContextVar("agenthost_in_tool", default=False)


@contextmanager
def steered_by(steering: Steering) -> Iterator[None]:
    _install()
    _by_turn[steering.turn] = steering
    try:
        yield
    finally:
        del _by_turn[steering.turn]


def _steering() -> Steering | None:
    return None if _in_tool.get() else _turns_steering()


def _turns_steering() -> Steering | None:
    try:
        return _by_turn.get(current_turn())
    except RuntimeError:
        return None


def _model_call(model: Any, given: Any, config: Any, settings: dict[str, Any]) -> ModelCall:
    if (steering := _steering()) is None:
        return ModelCall(given, settings)
    if providers.is_openai(model):
        private.keep_chat_fields(_steering)
    return steering.model_call(model, given, config, settings)


@cache
def _install() -> None:
    for owner, name, wrap in (
        (BaseChatModel, "invoke", _invoke),
        (BaseChatModel, "ainvoke", _ainvoke),
        (BaseChatModel, "stream", _stream),
        (BaseChatModel, "astream", _astream),
        (BaseTool, "run", _run),
        (BaseTool, "arun", _arun),
    ):
        method = getattr(owner, name)
        setattr(owner, name, wraps(method)(wrap(method)))
    private.watch_handled_errors(actions.note_handled)
    private.wrap_tool_results(_send_files)


def _send_files(result: Any) -> Any:
    steering = _turns_steering()
    return steering.turn.send_files(result) if steering else result


def _invoke(method: Any) -> Any:
    def invoke(model: Any, input: Any, config: Any = None, **settings: Any) -> Any:
        call, reply = _model_call(model, input, config, settings), None
        while reply is None:
            reply = call.accept(method(model, call.input, config, **call.settings))
        return reply

    return invoke


def _ainvoke(method: Any) -> Any:
    async def ainvoke(model: Any, input: Any, config: Any = None, **settings: Any) -> Any:
        call, reply = _model_call(model, input, config, settings), None
        while reply is None:
            reply = call.accept(await method(model, call.input, config, **call.settings))
        return reply

    return ainvoke


def _stream(method: Any) -> Any:
    def stream(model: Any, input: Any, config: Any = None, **settings: Any) -> Any:
        call = _model_call(model, input, config, settings)
        if call.needs_whole_reply:
            yield model.invoke(input, config, **settings)
        else:
            yield from method(model, call.input, config, **call.settings)
            call.finish()

    return stream


def _astream(method: Any) -> Any:
    async def astream(model: Any, input: Any, config: Any = None, **settings: Any) -> Any:
        call = _model_call(model, input, config, settings)
        if call.needs_whole_reply:
            yield await model.ainvoke(input, config, **settings)
            return
        async with aclosing(method(model, call.input, config, **call.settings)) as chunks:
            async for chunk in chunks:
                yield chunk
        call.finish()

    return astream


def _run(method: Any) -> Any:
    def run(tool: BaseTool, tool_input: Any, *arguments: Any, **named: Any) -> Any:
        action = _action(tool, tool_input)
        with _running(tool, named.get("tool_call_id")) as refusal:
            if refusal or not action:
                return refusal or method(tool, tool_input, *arguments, **named)
            with action, actions.reading_signals(action):
                return actions.noted(action, method(tool, tool_input, *arguments, **named))

    return run


def _arun(method: Any) -> Any:
    async def arun(tool: BaseTool, tool_input: Any, *arguments: Any, **named: Any) -> Any:
        action = _action(tool, tool_input)
        with _running(tool, named.get("tool_call_id")) as refusal:
            if refusal or not action:
                return refusal or await method(tool, tool_input, *arguments, **named)
            async with action:
                with actions.reading_signals(action):
                    return actions.noted(action, await method(tool, tool_input, *arguments, **named))

    return arun


def _action(tool: BaseTool, given: Any) -> Action | None:
    steering = _turns_steering()
    return actions.action_for(steering.turn, tool, given) if steering else None


@contextmanager
def _running(tool: BaseTool, call_id: str | None) -> Iterator[Any]:
    """Gives the result to return in the tool's place, if it may not run."""
    steering = _steering()
    refusal = steering.limits.before_tool(tool.name, call_id) if steering and call_id else None
    token = _in_tool.set(True)
    try:
        yield refusal
    finally:
        _in_tool.reset(token)
