"""Listens to a graph's model and tool calls."""

import json
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolMessage
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.messages.tool import invalid_tool_call
from langchain_core.outputs import LLMResult
from langgraph.config import get_stream_writer

from agenthost import Turn, Usage
from agenthost.adapters import reported_usage
from agenthost.adapters.langgraph.model_calls import ModelCalls
from agenthost.adapters.langgraph.visibility import RESULT_HOOKS, path_of


@dataclass(frozen=True)
class GivenToModel:
    """A custom event, which keeps its place among the stream's others and wakes its reader."""

    results: list[ToolMessage]


class Watcher(BaseCallbackHandler):
    """Catches what the stream lacks: the usage of hidden model calls, and results before their node ends."""

    run_inline = True

    def __init__(self, is_awaited: Callable[[str], bool], turn: Turn) -> None:
        self._model_calls = ModelCalls(turn)
        self._is_awaited = is_awaited
        self.caught: deque[Usage | ToolMessage] = deque()
        self.tools_by_task: Counter[str] = Counter()
        self._call_chunks: dict[UUID, list[AIMessageChunk]] = {}

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, metadata: Any = None, **about: Any
    ) -> None:
        self._model_calls.begin(serialized, messages[0], metadata=metadata, **about)
        since_reply = takewhile(lambda one: one.type != "ai", reversed(messages[0]))
        results = [
            one for one in since_reply if isinstance(one, ToolMessage) and self._is_awaited(one.tool_call_id)
        ]
        path = path_of((metadata or {}).get("langgraph_checkpoint_ns", ""))
        if results and not any(name.endswith(RESULT_HOOKS) for name in path):
            with suppress(RuntimeError):  # The node has started a thread without its context.
                get_stream_writer()(GivenToModel(results[::-1]))

    def on_llm_start(self, serialized: Any, prompts: list[str], **about: Any) -> None:
        self._model_calls.begin(serialized, [], **about)  # Such a prompt holds the history.

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._model_calls.fail(run_id, error)

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, run_id: UUID, **_: Any) -> None:
        if getattr(getattr(chunk, "message", None), "tool_call_chunks", None):
            self._call_chunks.setdefault(run_id, []).append(chunk.message)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        chunks = self._call_chunks.pop(run_id, None)
        for choices in response.generations:
            message = getattr(choices[0], "message", None) if choices else None
            if chunks and type(message) is AIMessage:
                _reject_broken_calls(message, add_ai_message_chunks(*chunks))
            if usage := _usage_of(message):
                self.caught.append(usage)
            self._model_calls.end(run_id, message, usage)

    def on_tool_start(self, *_: Any, metadata: dict[str, Any] | None = None, **__: Any) -> None:
        self.tools_by_task[(metadata or {}).get("langgraph_checkpoint_ns", "").rpartition(":")[2]] += 1

    def on_tool_end(self, output: Any, **_: Any) -> None:
        if isinstance(output, ToolMessage):
            self.caught.append(output)


def _usage_of(message: object) -> Usage | None:
    if not (used := getattr(message, "usage_metadata", None)):
        return None
    read, written = used.get("input_token_details", {}), used.get("output_token_details", {})
    return reported_usage(
        input_tokens=used["input_tokens"],
        output_tokens=used["output_tokens"],
        cached_tokens=read.get("cache_read"),
        cache_write_tokens=read.get("cache_creation"),
        reasoning_tokens=written.get("reasoning"),
    )


def _reject_broken_calls(reply: AIMessage, streamed: AIMessageChunk) -> None:
    """The host makes models stream, and LangChain then completes cut-off JSON: 1200 would be paid as 12."""
    for chunk in streamed.tool_call_chunks:
        try:
            json.loads(chunk["args"] or "{}", strict=False)
        except ValueError as error:
            if any(call["id"] == chunk["id"] for call in reply.tool_calls):
                reply.tool_calls = [call for call in reply.tool_calls if call["id"] != chunk["id"]]
                reply.invalid_tool_calls.append(
                    invalid_tool_call(
                        name=chunk["name"], args=chunk["args"], id=chunk["id"], error=str(error)
                    )
                )
