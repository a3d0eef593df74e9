"""Every use of the Agents SDK's private names. Check these when its version changes."""

import asyncio
import copy
import weakref
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from agents import Agent, Handoff, RunResultStreaming
from agents.models.chatcmpl_stream_handler import ChatCmplStreamHandler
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
