"""Commits a run whose agent has ended, through an outage or after the loss of its lease."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

from agenthost.agents.steps import MAX_ERROR, clipped
from agenthost.protocol.events import EventWriter
from agenthost.protocol.items import Item
from agenthost.protocol.response import Failure, Response
from agenthost.runtime import commit, failures, leases, spans, stored, telemetry, turn_steps, unstored
from agenthost.runtime.admission import Admitted
from agenthost.runtime.sinks import StoredStream
from agenthost.runtime.translation import Translation
from agenthost.runtime.turn_actions import TurnActions
from sessions_app import clock, db, models
from sessions_app.conf import conf
from sessions_app.scopes import Owner, enter
from sessions_app.stores import turns, usage


@dataclass(kw_only=True)
class EndedRun:
    admitted: Admitted
    writer: EventWriter
    translation: Translation
    actions: TurnActions
    # The keys that the agent has read.
    memories: Collection[str]
    # Of a background turn.
    stream: StoredStream | None
    failure: Failure | None
    inheritance: commit.Inheritance | None
    # What may be stored of the agent's exception, and all of it.
    exception: str
    traceback: str
    _counted: bool = field(default=False, init=False)

    @property
    def owner(self) -> Owner:
        return self.admitted.owner

    @property
    def row(self) -> models.Turn:
        return self.admitted.turn

    @property
    def _response(self) -> Response:
        return stored.bare_response(self.row, self.admitted.echo)

    async def commit(self) -> Response:
        last_items = [pause.item for pause in self.inheritance.pauses] if self.inheritance else []
        response = self._final_response(last_items)
        deadline = time.monotonic() + conf().lease_seconds
        while True:
            with suppress(db.DatabaseUnavailable):
                try:
                    return await self._try_commit(response, last_items)
                except turns.LeaseLost:
                    await self._count_late()
                    await self._keep_steps_late()
                    if content := self._unstored_content(response):
                        await db.write(unstored.keep_if_held, self.owner, self.row, content)
                    return await db.read(self._as_stored)
            if time.monotonic() > deadline:
                return self.failed_with(failures.NOT_STORED)
            await asyncio.sleep(0.2)

    def failed_with(self, failure: Failure) -> Response:
        return {**self._response, "output": self.writer.output, "status": failure.status, **failure.ending()}

    def _final_response(self, last_items: list[Item]) -> Response:
        done = self.translation
        response = {**self._response, "output": self.writer.output + last_items, "usage": done.usage}
        if self.failure:
            return response | {"status": self.failure.status, **self.failure.ending()}
        if done.needs_consent or done.cut_short:
            # No reason in the SDKs' closed list fits consent, and the AI SDK refuses a null one.
            details = {"reason": done.cut_short} if done.cut_short else None
            return response | {"status": "incomplete", "incomplete_details": details}
        return response | {"status": "completed", "completed_at": int(clock.estimate())}

    async def _try_commit(self, response: Response, last: list[Item]) -> Response:
        await self.actions.flush()
        events = []
        if self.stream:
            await self.stream.close()
            if self.failure is failures.SHUTDOWN and self.row.attempts_left:
                await self._count_late()
                await self._keep_steps_late()
                await db.write(leases.give_back, self.owner, self.row)
                return {**self._response, "status": "queued"}
            events = self.stream.events + self.writer.ending(response, last)
        ending = commit.Ending(
            response=response,
            inheritance=self.inheritance,
            exception=self.exception,
            events=events,
            content=self._unstored_content(response),
            steps=self._steps("" if self.exception else self.traceback),
        )
        await db.write(commit.finish, self.owner, self.row, ending)
        return response

    def _steps(self, exception: str) -> turn_steps.Packed | None:
        if not (self.actions.steps or self.traceback) or not self.admitted.keeps_steps:
            return None
        trace_id = spans.trace_id(self.admitted.trace)
        # Of an agent that raised before its first step, there may still be the trace id to keep.
        if not (self.actions.steps or exception or trace_id):
            return None
        return turn_steps.pack(self.actions.steps, trace_id, clipped(exception, MAX_ERROR), self.memories)

    async def _keep_steps_late(self) -> None:
        if packed := self._steps(self.traceback):
            await db.write(turn_steps.keep_late, self.owner, self.row, packed)

    def _unstored_content(self, response: Response) -> unstored.Content | None:
        if self.row.stored:
            return None
        return unstored.Content(self.admitted.echo, self.admitted.input, response["output"], self.traceback)

    async def _count_late(self) -> None:
        """Or a caller could get round a quota by cancelling or deleting each turn before its end."""
        tokens = {key: self.translation.usage[key] for key in ("input_tokens", "output_tokens")}
        if any(tokens.values()) and not self._counted:
            if await db.write(usage.count_late, self.owner, self.row, **tokens):
                telemetry.count_tokens(self.row.session.agent, **tokens)
            self._counted = True

    def _as_stored(self) -> Response:
        """What became of a turn that this run no longer holds. Its own earlier commit may have landed."""
        enter(self.owner)
        row = turns.by_id(self.owner, self.row.id)
        if row is None or row.deleted_at or row.session.deleted_at:
            return self.failed_with(failures.CANCELLED)
        if row.stored:
            return stored.response(self.owner, row, counted=False)
        return {
            **self._response,
            "output": self.writer.output,
            "status": row.status,
            **stored.ending(self.owner, row),
        }
