"""A run's span, in OpenTelemetry's GenAI conventions. It carries no content and no user id."""

import re
from collections.abc import Mapping
from typing import Any

from opentelemetry import propagate, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from agenthost.protocol.response import Response
from agenthost.runtime import failures
from sessions_app.models import Session, Turn

tracer = trace.get_tracer("agenthost")


def start(turn: Turn, user_id: str, carried: Mapping[str, str]) -> trace.Span:
    """It continues the trace that the request `carried`."""
    agent = turn.session.agent
    span = tracer.start_span(
        f"invoke_agent {agent}",
        context=propagate.extract(carried, None) if "traceparent" in carried else None,
        kind=trace.SpanKind.INTERNAL,
        attributes={
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.provider.name": "agenthost",
            "gen_ai.agent.name": agent,
            "gen_ai.agent.version": turn.agent_version,
            "gen_ai.response.id": turn.response_id,
            "agenthost.background": turn.background,
        },
    )
    if span.is_recording():
        span.set_attribute("gen_ai.conversation.id", _conversation_id(turn.session, user_id))
    return span


def trace_id(carried: Mapping[str, str]) -> int:
    """Of the running span, or else of the request, or 0. A request's counts whatever the propagators are."""
    if found := trace.get_current_span().get_span_context().trace_id:
        return found
    if "traceparent" not in carried:
        return 0
    return (
        trace.get_current_span(TraceContextTextMapPropagator().extract(carried)).get_span_context().trace_id
    )


def end(
    span: trace.Span, response: Response | None, usage: Mapping[str, Any] | None, raised: type | None
) -> None:
    """With no response, the run was cut off before its commit."""
    if span.is_recording():
        ending = response or {"status": "failed", **failures.NOT_STORED.ending()}
        span.set_attribute("agenthost.response.status", ending["status"])
        if usage and usage["total_tokens"]:
            span.set_attributes(_tokens(usage))
        if error := ending.get("error"):
            cause = error["cause"]
            kind = _name_of(raised) if raised and cause == failures.AGENT_ERROR.cause else cause
            span.set_attribute("error.type", kind)
            span.set_status(trace.StatusCode.ERROR, cause)  # An exception's text may quote the conversation.
    span.end()


def _conversation_id(session: Session, user_id: str) -> str:
    """A client chooses its conversations' ids, and may have built this one from the user's."""
    words = re.findall(r"[^\W_]+", user_id.lower())
    names_user = words and f"-{'-'.join(words)}-" in re.sub(r"[\W_]+", "-", f"-{session.key.lower()}-")
    return session.uid if names_user else session.key


def _tokens(usage: Mapping[str, Any]) -> dict[str, int]:
    parts = {
        "cache_read.input_tokens": usage["input_tokens_details"]["cached_tokens"],
        "cache_creation.input_tokens": usage["input_tokens_details"]["cache_write_tokens"],
        "reasoning.output_tokens": usage["output_tokens_details"]["reasoning_tokens"],
    }
    counts = {name: usage[name] for name in ("input_tokens", "output_tokens")}
    counts |= {name: count for name, count in parts.items() if count}
    return {f"gen_ai.usage.{name}": count for name, count in counts.items()}


def _name_of(kind: type) -> str:
    return kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
