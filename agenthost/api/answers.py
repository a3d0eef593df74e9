"""Starts a turn, and gives its response or its events as the caller is to see them, for any transport."""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass

from django.http import HttpRequest

from agenthost.agents.turn import Identity
from agenthost.api import headers
from agenthost.api.middleware import IdentifiedRequest
from agenthost.logs import request_ids
from agenthost.protocol import file_links, foreign_items, pause_text
from agenthost.protocol.errors import ApiError
from agenthost.protocol.events import Batches, Event, error_event, events_of
from agenthost.protocol.request import ResponseRequest
from agenthost.protocol.response import Response
from agenthost.runtime import starting, stored
from agenthost.runtime.admission import Admitted
from agenthost.runtime.direct_callers import shown, shown_stream
from agenthost.runtime.following import follow
from agenthost.runtime.retries import Repeated
from agenthost.runtime.routing import choose_agent
from agenthost.runtime.run import Run
from agenthost.runtime.supervisor import supervisor

_ENDED = ("completed", "incomplete", "failed", "cancelled")


@dataclass(frozen=True, slots=True)
class Answer:
    """Call `batches` if the request asked for a stream, and otherwise `response`."""

    identity: Identity
    agent: str
    started: Run | Admitted | Repeated
    consent_as_text: bool
    files_url: str | None

    async def response(self) -> Response:
        started = self.started
        if isinstance(started, Run):
            try:
                response = await asyncio.shield(started.result)
            except asyncio.CancelledError:
                self._note_leaving()
                raise
        elif isinstance(started, Repeated):
            assert started.response is not None
            response = started.response
        else:
            response = {**stored.bare_response(started.turn, started.echo), "status": "queued"}
        response = shown(self.identity, self.agent, response)
        response = file_links.in_response(response, self.files_url) if self.files_url else response
        return pause_text.in_response(response, self._as_text) if self._as_text else response

    def batches(self) -> Batches:
        started, files_url = self.started, self.files_url
        if isinstance(started, Run):
            assert started.live is not None
            batches = started.live.batches(on_leaving=self._note_leaving)
        elif isinstance(started, Repeated) and (ended := _ended(started)) and not started.has_events:
            batches = _at_once(events_of(ended))
        else:
            # Links would renumber the events, by which a client resumes. A pause changes only the ending.
            batches, files_url = _stored_events(started), None
        batches = shown_stream(self.identity, self.agent, batches)
        batches = file_links.in_stream(batches, files_url) if files_url else batches
        return pause_text.in_stream(batches, self._as_text) if self._as_text else batches

    def _note_leaving(self) -> None:
        assert isinstance(self.started, Run)
        supervisor().note_leaving(self.started)

    @property
    def _as_text(self) -> pause_text.AsText | None:
        pauses = (self.started.admitted if isinstance(self.started, Run) else self.started).as_text
        return pauses or (pause_text.ONLY_CONSENT if self.consent_as_text else None)


async def start(request: IdentifiedRequest, wanted: ResponseRequest) -> Answer:
    return await start_as(request.agenthost_identity, wanted, _trace(request))


async def start_as(identity: Identity, wanted: ResponseRequest, trace: dict[str, str]) -> Answer:
    agent = await choose_agent(identity, wanted)
    try:
        started = await starting.start(identity, agent, wanted, trace)
    except ApiError as error:
        raise foreign_items.as_sent(error, wanted.input) from None
    return Answer(identity, agent.name, started, wanted.delivery.consent_as_text, wanted.delivery.files_url)


def _ended(earlier: Repeated) -> Response | None:
    return earlier.response if earlier.response and earlier.response["status"] in _ENDED else None


def _stored_events(started: Admitted | Repeated) -> Batches:
    batches = follow(started.owner, started.turn.id, -1)
    ended = _ended(started) if isinstance(started, Repeated) else None
    return _ending_in(ended, batches) if ended and ended["error"] else batches


async def _ending_in(failure: Response, batches: Batches) -> Batches:
    """A repeated failure says when it would run again, which the stored events do not."""
    async with aclosing(batches):
        async for batch in batches:
            for at, event in enumerate(batch):
                if event["type"] == "response.failed":
                    batch[at] = event | {"response": failure}
                elif event["type"] == "error" and "cause" in event["error"]:
                    batch[at] = error_event(event["sequence_number"], failure["error"])
            yield batch


async def _at_once(events: list[Event]) -> Batches:
    yield events


def _trace(request: HttpRequest) -> dict[str, str]:
    """What ties a run to its request, in whichever process it runs."""
    carried = {name: headers.echoable(request, name) for name in ("traceparent", "tracestate")}
    carried["request_id"] = request_ids.get().get("request_id") or ""
    return {name: value for name, value in carried.items() if value}
