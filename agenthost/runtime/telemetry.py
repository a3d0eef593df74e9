"""Metrics, spans and log lines for turns. None of them carries content or a user id."""

import logging
import time
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from opentelemetry import context, trace
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from agenthost.logs import request_ids
from agenthost.protocol.response import Response
from agenthost.runtime import spans
from sessions_app.models import Turn

logger = logging.getLogger("agenthost.turns")

# Not the global registry, which belongs to the project that these apps may be mounted in.
REGISTRY = CollectorRegistry()
_BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900)
TURNS = Counter("agenthost_turns", "Turns that ended.", ["agent", "status"], registry=REGISTRY)
TOKENS = Counter("agenthost_tokens", "Tokens that agents reported.", ["agent", "kind"], registry=REGISTRY)
REFUSALS = Counter("agenthost_identity_refusals", "Refused identities.", ["code"], registry=REGISTRY)
LATENCY = Histogram(
    "agenthost_turn_seconds",
    "From a run's start to its commit.",
    ["agent"],
    buckets=_BUCKETS,
    registry=REGISTRY,
)
FIRST_TOKEN = Histogram(
    "agenthost_first_token_seconds",
    "From a run's start to its first text.",
    ["agent"],
    buckets=_BUCKETS,
    registry=REGISTRY,
)
STUCK = Gauge(
    "agenthost_stuck_threads",
    "Threads of agents that still run after their turns have ended.",
    ["agent"],
    multiprocess_mode="livesum",
    registry=REGISTRY,
)
_stuck: dict[str, int] = {}
_faults: set[type] = set()


class Observation:
    """Measures one run, inside a span that continues the trace that its request `carried`.

    A class, since the generators of `contextmanager` and `start_as_current_span` cost each open stream 3 KB.
    """

    def __init__(self, turn: Turn, user_id: str, carried: Mapping[str, str]) -> None:
        self.first_text_at: float | None = None
        self.response: Response | None = None
        # The run's own, since the response of a turn that was ended from outside has none.
        self.usage: Mapping[str, Any] | None = None
        # The class of what the agent raised.
        self.raised: type | None = None
        self._agent, self._started = turn.session.agent, time.monotonic()
        ids = {"request_id": carried.get("request_id"), "call_id": turn.call_id or None}
        request_ids.set({**ids, "response_id": turn.response_id})
        self._span: trace.Span = trace.INVALID_SPAN
        with harmless():
            self._span = spans.start(turn, user_id, carried)

    def __enter__(self) -> Self:
        is_current = self._span is trace.get_current_span()  # As when nothing traces.
        self._token = None if is_current else context.attach(trace.set_span_in_context(self._span))
        return self

    def __exit__(self, raised: object, *_: object) -> None:
        seconds = time.monotonic() - self._started
        if self._token:
            context.detach(self._token)
        with harmless():
            spans.end(self._span, self.response, self.usage, self.raised)
        if raised:
            return
        with harmless():
            logger.info(
                "Turn of %s: %s after %.3f s", self._agent, (self.response or {}).get("status"), seconds
            )
            LATENCY.labels(self._agent).observe(seconds)
            if self.first_text_at:
                FIRST_TOKEN.labels(self._agent).observe(self.first_text_at - self._started)


@contextmanager
def harmless() -> Iterator[None]:
    """A fault in telemetry must not change what becomes of a turn or a request."""
    try:
        yield
    except Exception as error:
        if type(error) not in _faults:
            _faults.add(type(error))
            logger.warning("Telemetry is being lost", exc_info=error)


@harmless()
def count_ended(agent: str, status: str, *, input_tokens: int, output_tokens: int) -> None:
    TURNS.labels(agent, status).inc()
    if input_tokens or output_tokens:
        count_tokens(agent, input_tokens=input_tokens, output_tokens=output_tokens)


@harmless()
def count_tokens(agent: str, *, input_tokens: int, output_tokens: int) -> None:
    TOKENS.labels(agent, "input").inc(input_tokens)
    TOKENS.labels(agent, "output").inc(output_tokens)


@harmless()
def count_refusal(code: str) -> None:
    REFUSALS.labels(code).inc()


@harmless()
def show_stuck(threads: Mapping[tuple[str, Hashable], int]) -> None:
    now = dict.fromkeys(_stuck, 0)
    for (agent, _), count in threads.items():
        now[agent] = now.get(agent, 0) + count
    for agent, count in now.items():
        if count > _stuck.get(agent, 0):
            logger.warning(
                "Agent %s has %d threads that still run after their turns have ended", agent, count
            )
        _stuck[agent] = count
        STUCK.labels(agent).set(count)


def log_agent_error(turn: Turn, error: BaseException) -> None:
    """The JSON format leaves the exception's text out, since it may quote the conversation."""
    logger.error("Agent %s failed in %s", turn.session.agent, turn.response_id, exc_info=error)
