"""Listens to a graph's model and tool calls."""

from collections import Counter, deque
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.outputs import LLMResult

from agenthost import Usage


class Watcher(BaseCallbackHandler):
    """Catches what the stream lacks: the usage of hidden model calls, and results before their node ends."""

    run_inline = True

    def __init__(self) -> None:
        self.caught: deque[Usage | ToolMessage] = deque()
        self.tools_by_task: Counter[str] = Counter()

    def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        for choices in response.generations:
            message = getattr(choices[0], "message", None) if choices else None
            if used := getattr(message, "usage_metadata", None):
                read, written = used.get("input_token_details", {}), used.get("output_token_details", {})
                usage = Usage(
                    used["input_tokens"],
                    used["output_tokens"],
                    cached_tokens=read.get("cache_read") or 0,
                    cache_write_tokens=read.get("cache_creation") or 0,
                    reasoning_tokens=written.get("reasoning") or 0,
                )
                self.caught.append(usage)

    def on_tool_start(self, *_: Any, metadata: dict[str, Any] | None = None, **__: Any) -> None:
        self.tools_by_task[(metadata or {}).get("langgraph_checkpoint_ns", "").rpartition(":")[2]] += 1

    def on_tool_end(self, output: Any, **_: Any) -> None:
        if isinstance(output, ToolMessage):
            self.caught.append(output)
