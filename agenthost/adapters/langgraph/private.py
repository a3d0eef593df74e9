"""Every use of LangGraph's and LangChain's private names. Check these when their versions change."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any

from langchain_core.tools import base as tools_base
from langgraph._internal import _serde
from langgraph.checkpoint.serde import _msgpack, types
from langgraph.prebuilt import ToolNode, tool_node
from langgraph.pregel import _task_status

SAFE_MSGPACK_TYPES = _msgpack.SAFE_MSGPACK_TYPES
collect_allowlist_from_schemas = _serde.collect_allowlist_from_schemas
read_task_statuses = _task_status.read_task_statuses
Transcript = types._Transcript
TranscriptEntry = types._TranscriptEntry
TranscriptRef = types._TranscriptRef
TranscriptWrite = types._TranscriptWrite

_FACTORY = "langchain.agents.factory"
_ASKS_THE_MODEL = ("_execute_model_async", "_execute_model_sync")
# The keys of `additional_kwargs` for what `keep_chat_fields` saves.
REFUSAL, ANNOTATIONS = "streamed_refusal", "url_citations"


@dataclass(frozen=True)
class AgentNode:
    """The model node of a `create_agent`."""

    model: Any
    # The middleware around the model call, as one function.
    wrapper: Any
    response_format: Any
    tools: list[Any]


@dataclass(frozen=True)
class AgentCall:
    """A call that `create_agent` itself makes, and not its middleware."""

    has_response_format: bool
    # The tools that only carry its structured response.
    output_tools: frozenset[str]


def agent_node(node: Any) -> AgentNode | None:
    call: Any = getattr(node, "afunc", None)
    if getattr(call, "__module__", None) != _FACTORY:
        return None
    held = dict(zip(call.__code__.co_freevars, call.__closure__, strict=True))
    names = ("model", "awrap_model_call_handler", "initial_response_format", "default_tools")
    return AgentNode(*(held[name].cell_contents for name in names))


def agent_call() -> AgentCall | None:
    """Middleware asks its own models from the same node, so only the stack tells them apart."""
    frame = inspect.currentframe()
    while frame and not (frame.f_code.co_name in _ASKS_THE_MODEL and frame.f_globals["__name__"] == _FACTORY):
        frame = frame.f_back
    if frame is None:
        return None
    wanted = frame.f_locals["effective_response_format"]
    return AgentCall(wanted is not None, frozenset(one.name for one in getattr(wanted, "schema_specs", ())))


def tool_wrapper(node: ToolNode) -> Any:
    return node._awrap_tool_call or node._wrap_tool_call


def injected_keys(tool: Any) -> set[str]:
    """The arguments that a ToolNode fills in, and no model."""
    return tool_node._get_all_injected_args(tool).all_injected_keys


def watch_handled_errors(note: Callable[[Exception], None]) -> None:
    """Have `note` hear of each error that a tool itself turns into text."""

    def noting(handle: Any) -> Any:
        @wraps(handle)
        def note_and_handle(error: Exception, **how: Any) -> Any:
            note(error)
            return handle(error, **how)

        return note_and_handle

    for name in ("_handle_tool_error", "_handle_validation_error"):
        setattr(tools_base, name, noting(getattr(tools_base, name)))


def uses_responses_api(model: Any, settings: dict[str, Any]) -> bool:
    return bool(model._use_responses_api(settings | model.model_kwargs))


@cache
def keep_chat_fields(in_turn: Any) -> None:
    """On Chat Completions, ChatOpenAI drops citations, and also a refusal if it is streamed."""

    def keeping(convert: Any, **keys: str) -> Any:
        @wraps(convert)
        def convert_and_keep(given: Any, *rest: Any) -> Any:
            message = convert(given, *rest)
            if (kept := {key: given[name] for name, key in keys.items() if given.get(name)}) and in_turn():
                message.additional_kwargs |= kept
            return message

        return convert_and_keep

    base: Any = sys.modules["langchain_openai.chat_models.base"]
    base._convert_dict_to_message = keeping(base._convert_dict_to_message, annotations=ANNOTATIONS)
    base._convert_delta_to_message_chunk = keeping(
        base._convert_delta_to_message_chunk, annotations=ANNOTATIONS, refusal=REFUSAL
    )


def wrap_tool_results(change: Callable[[Any], Any]) -> None:
    """Pass what a tool has returned through `change`, before it is made a message."""
    as_message = tools_base._format_output

    @wraps(as_message)
    def changed(content: Any, artifact: Any, *rest: Any) -> Any:
        return as_message(change(content), change(artifact), *rest)

    tools_base._format_output = changed  # type: ignore[assignment]
