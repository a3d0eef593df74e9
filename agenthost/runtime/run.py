"""Runs one admitted turn to its end, in the web process or a worker, holding no connection."""

import asyncio
import time
import traceback
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial

from agenthost.agents.fields import Unsupported
from agenthost.agents.history import newest
from agenthost.agents.outputs import File, FunctionCall, Progress, ToolCall, Usage
from agenthost.agents.registry import Agent
from agenthost.agents.steps import MAX_ERROR, clipped, described
from agenthost.agents.turn import Caller, Turn, running_turn
from agenthost.protocol.errors import ApiError
from agenthost.protocol.events import EventWriter
from agenthost.protocol.items import Item
from agenthost.protocol.request import options_in
from agenthost.protocol.response import Failure, Response
from agenthost.protocol.tools import functions_in
from agenthost.protocol.transcripts import without_preamble
from agenthost.protocol.wire import lossless_json
from agenthost.runtime import (
    commit,
    direct_callers,
    event_loop,
    failures,
    input_files,
    leases,
    opaque_ids,
    refusals,
    replays,
    spans,
    states,
    stored,
    telemetry,
    threads,
    turn_steps,
    unstored,
)
from agenthost.runtime.admission import Admitted, asker_of
from agenthost.runtime.callers import key_of
from agenthost.runtime.flag import Flag
from agenthost.runtime.output_files import FileRefused
from agenthost.runtime.reviewed_calls import NotApproved
from agenthost.runtime.sinks import BUFFER_BYTES, LiveStream, StoredStream
from agenthost.runtime.translation import Translation
from agenthost.runtime.turn_actions import TurnActions
from agenthost.runtime.turn_stores import TurnCheckpoints, TurnMemory, prepared
from agenthost.toolboxes.interruptions import Halted
from sessions_app import budget, clock, codec, db
from sessions_app.conf import conf
from sessions_app.scopes import enter
from sessions_app.stores import approvals, decisions, owners, turns, usage

# How long a cancelled agent may take to clean up before its turn ends without it.
CLEAN_UP_SECONDS = 2
# An agent that yields without awaiting gives the event loop a turn this often.
YIELD_SECONDS = 0.005


class Run:
    def __init__(self, admitted: Admitted, agent: Agent, *, stream: bool = False) -> None:
        self.admitted, self.agent = admitted, agent
        self.owner, self.row = admitted.owner, admitted.turn
        self.result: asyncio.Future[Response] = asyncio.get_running_loop().create_future()
        self.live = LiveStream() if stream else None
        self._stored = StoredStream(self.owner, self.row) if self.row.background else None
        self._sink = self.live or self._stored
        self._writer = EventWriter(self._sink.send if self._sink else None)
        self._translation = Translation(
            self._writer, admitted.pauses.decisions, admitted.echo, agent.reviewed
        )
        self._checkpoints = TurnCheckpoints(admitted, self._flush, self._fail_to_save)
        self._actions = TurnActions(admitted, agent, self._fail_to_record)
        self._over = Flag()
        self._failure: Failure | None = None
        self.exception = self._traceback = ""
        self._inheritance: commit.Inheritance | None = None
        self._counted = False
        self._max_output_bytes = conf().max_output_bytes

    @property
    def _response(self) -> Response:
        return stored.bare_response(self.row, self.admitted.echo)

    def stop(self, failure: Failure = failures.CANCELLED) -> None:
        """End the turn early. Once the agent has finished, this does nothing."""
        if not self._over.is_set():
            self._failure = failure
            self._over.set()

    async def execute(self) -> None:
        response = None
        try:
            with telemetry.observing(self.row, self.owner.user_id, self.admitted.trace) as observation:
                await self._run_agent(observation)
                observation.response = response = await self._commit()
                observation.usage = self._translation.usage
            self._remember(response)
        finally:
            response = response or self._failed_with(failures.NOT_STORED)
            # Only now, with the commit on disk, is the client told.
            if self.live:
                self.live.end(self._writer.ending(response, response["output"][len(self._writer.output) :]))
            self.result.set_result(response)
            # These point back at the run, and a cycle would keep its data until Python's next collection.
            self._checkpoints.close()
            self._actions.close()

    async def _run_agent(self, observation: telemetry.Observation) -> None:
        self._start_stream()
        limit = self.agent.time_limit or conf().turn_seconds
        timer = asyncio.get_running_loop().call_later(limit, self.stop, failures.TIME_LIMIT)
        # A task of its own, so that an agent that ignores cancellation cannot keep its turn open.
        its_threads = threads.TurnThreads(key_of(self.owner), self.agent.name)
        task = asyncio.create_task(self._drive(observation, its_threads))
        event_loop.note_task(task, self.agent.name)
        await self._over.wait()
        timer.cancel()
        if self._failure and task.cancel():
            await asyncio.wait([task], timeout=CLEAN_UP_SECONDS)
        its_threads.end()
        self._close_item()

    def _close_item(self) -> None:
        self._translation.cite_files()
        self._writer.close_item("incomplete" if self._failure or self._translation.cut_short else "completed")

    def _start_stream(self) -> None:
        if self._stored:
            self._writer.restore(self.admitted.events)
            self._writing = asyncio.create_task(self._stored.keep_writing(self.stop))
        else:
            self._writer.announce("created", self._response)
        if len(self.admitted.events) <= 2:  # Followers have seen no more than `created` and `queued`.
            self._writer.announce("in_progress", self._response)
        shown = {item.get("approval_request_id") for item in self._writer.output}
        for result in self.admitted.pauses.results:
            if result["approval_request_id"] not in shown:
                self._writer.add_item(result)

    async def _drive(self, observation: telemetry.Observation, its_threads: threads.TurnThreads) -> None:
        try:
            if self._over.is_set():
                return None
            try:
                admitted, files = self.admitted, None
                if (reserved := admitted.file_bytes) is not None:
                    own = [*stored.decode_items(admitted.host_items), *admitted.input]
                    files = await input_files.load(self.owner, admitted.history, own, reserved)
                if len(admitted.events) > 2:
                    await self._translation.own_files().resume(self.owner, self.row, self._writer.output)
            except (db.DatabaseUnavailable, budget.OverLimit, budget.ProcessFull) as error:
                is_down = isinstance(error, db.DatabaseUnavailable)
                return self._fail(failures.NOT_STARTED if is_down else failures.NO_ROOM, error)
            except ApiError as error:
                return self._fail(Failure(error.code, error.message), error)
            turn = self._agents_view(files)
            running_turn.set(turn)
            threads.current.set(its_threads)
            await its_threads.take_sync_calls()
            async with aclosing(self.agent.adapter.run(turn)) as outputs:
                yield_at = 0.0
                async for output in outputs:
                    await self._take(output, turn)
                    if self._failure:
                        return None
                    if observation.first_text_at is None and isinstance(output, str):
                        observation.first_text_at, yield_at = time.monotonic(), 0.0
                    if time.monotonic() > yield_at:
                        await asyncio.sleep(0)
                        yield_at = time.monotonic() + YIELD_SECONDS
                await self._store_unsent()
                await self._keep(turn)
                self._close_item()  # Now, so that it shares a write with the last text.
                self._over.set()
        except Halted as halt:
            await self._end_halted(halt)
        except Unsupported as error:
            self._fail(Failure("unsupported_parameter", str(error)), error)
        except FileRefused as error:
            self._fail(error.failure, error)
        except codec.Tampered as error:
            await refusals.record_mismatch(self.owner)
            self._fail(failures.TAMPERED, error)
        except BaseException as error:  # Even SystemExit or a stray cancellation ends only this turn.
            observation.raised = type(error)
            self._fail(failures.AGENT_ERROR, error)

    async def _take(self, output: object, turn: Turn) -> None:
        unapproved = None
        if isinstance(output, ToolCall):
            unapproved = self._actions.take(output)
        elif isinstance(output, FunctionCall):
            self._actions.hand_over(output)
        if self._over.is_set() and not isinstance(output, Usage):
            return
        if isinstance(output, Progress):
            if self._sink:
                self._translation.show_progress(output.data, self._response)
        elif isinstance(output, ToolCall):
            await self._take_call(replace(output, output=turn.send_files(output.output)), turn)
        else:
            if isinstance(output, File):
                await self._translation.own_files().store(self.owner, self.row, output)
            elif self._translation.files and isinstance(output, str):
                await self._store_unsent()
            self._translation.take(output)
        if unapproved:  # Only now, so that the turn shows what ran.
            self._fail_to_record(unapproved)
        elif isinstance(output, ToolCall):
            await self._actions.try_flush()
        if self._translation.size > self._max_output_bytes:
            self.stop(failures.OUTPUT_LIMIT)
        elif self._translation.pauses and not self.row.stored:
            self.stop(failures.NEEDS_STORE)
        elif self._sink and self._sink.size > BUFFER_BYTES:
            await self._sink.make_room()

    async def _take_call(self, call: ToolCall, turn: Turn) -> None:
        """An approved tool has run for good, so its result is stored even if its files cannot be."""
        item, refused = self._translation.tool_call(call), None
        try:
            if "attachments" in item and turn.caller.sees_results:
                files, is_result = self._translation.own_files(), not direct_callers.shows_results(turn.agent)
                files.inline[item["id"]] = item.pop("attachments")
                parts = await files.by_id(self.owner, self.row, files.inline[item["id"]], is_result=is_result)
                item["attachments"] = parts
            if "approval_request_id" in item:
                await self._store_unsent()
        except (FileRefused, asyncio.CancelledError) as error:
            refused = error
        self._translation.add(item)
        if "approval_request_id" in item:
            await asyncio.shield(db.write(self._store_result, item))
        if refused:
            raise refused

    async def _store_unsent(self) -> None:
        if self._translation.files:
            await self._translation.files.store_unsent(self.owner, self.row)

    def _store_result(self, result: Item) -> None:
        enter(self.owner)
        if owners.lock(self.owner):
            approvals.store_result(self.owner, self.row, result["approval_request_id"], result)

    async def _end_halted(self, halt: Halted) -> None:
        if halt.unspent:
            with suppress(db.DatabaseUnavailable):  # They then stay used, which is the safe side.
                await db.write(self._release, halt.unspent)
        if halt.failure:
            self._fail(halt.failure, halt)
        self._over.set()

    def _release(self, approval_ids: Sequence[str]) -> None:
        enter(self.owner)
        if owners.lock(self.owner):
            decisions.release(self.owner, self.row, approval_ids)

    async def _flush(self) -> None:
        """A resumed turn does not repeat what came before its checkpoint, so that has to be stored first."""
        if self._stored:
            await self._store_unsent()
            await self._stored.make_room()

    # Methods, since a `partial` takes 250 bytes more for each open stream.
    def _fail_to_record(self, error: Exception) -> None:
        self._fail(error.failure if isinstance(error, NotApproved) else failures.NOT_RECORDED, error)

    def _fail_to_save(self, error: Exception) -> None:
        self._fail(error.failure if isinstance(error, FileRefused) else failures.CHECKPOINT_FAILED, error)

    def _fail(self, failure: Failure, error: BaseException) -> None:
        if self._over.is_set():
            # It raised this while it was being stopped. After a time-out, a cancellation shows where it hung.
            is_telling = isinstance(error, Exception) or self._failure is failures.TIME_LIMIT
            if is_telling and self._failure and self.admitted.keeps_steps and not self._traceback:
                self._traceback = described(error)
            return
        if isinstance(error, turns.LeaseLost):
            failure = failures.INTERRUPTED
        # The message may quote the conversation, of which store=false keeps nothing.
        self._traceback = "".join(traceback.format_exception(error))
        self.exception = self._traceback if self.row.stored else type(error).__name__
        telemetry.log_agent_error(self.row, error)
        self.stop(failure)

    def _agents_view(self, files: input_files.Contents | None) -> Turn:
        admitted, pauses = self.admitted, self.admitted.pauses
        identity, name, rewind = admitted.identity, self.agent.name, admitted.rewind
        # The agent's own tool wins over a function of the same name, also where no adapter can list it.
        functions = functions_in(admitted.echo.get("tools", ()))
        return Turn(
            _identity=identity,
            caller=Caller(
                key=admitted.user_key,
                restricted=direct_callers.is_restricted(identity, name),
                sees_results=direct_callers.sees_results(identity, name),
            ),
            may_store=self.agent.allow_stored_output,
            may_trace=self.agent.tracing,
            reviewed=self.agent.reviewed,
            missed_count=rewind.missed if rewind else 0,
            missed_notes=rewind.notes if rewind else None,
            _load_history=partial(
                _history,
                [*admitted.history, *admitted.host_items],
                admitted.input,
                self.agent.history_limit,
                admitted.hides_preamble,
                files,
            ),
            _output=self._translation,
            _actions=self._actions,
            agent=name,
            response_id=self.row.response_id,
            session_key=opaque_ids.session_key(self.row.session),
            input=admitted.input if files is None else input_files.inlined(admitted.input, files),
            instructions=admitted.echo.get("instructions"),
            tools=stored.copy([one for one in functions if one["name"] not in self.agent.reviewed]),
            options=stored.copy(options_in(admitted.echo)),
            state=admitted.state,
            checkpoints=self._checkpoints,
            memory=TurnMemory(self.owner, self.row),
            approvals=list(pauses.decisions),
            answers=list(pauses.answers),
            outcomes=list(pauses.outcomes),
            waiting=list(pauses.waiting.values()),
            resumed=admitted.resumed,
            resumable=self.row.attempts_left > 0,
        )

    async def _keep(self, turn: Turn) -> None:
        if self._translation.needs_consent:
            return  # The client will send the same request again.
        if not isinstance(turn.state, dict):
            raise TypeError(f"turn.state must stay a dict, and is a {type(turn.state).__name__}.")
        state = lossless_json(turn.state, "turn.state")
        if len(state) > conf().max_state_bytes:
            self.stop(failures.STATE_LIMIT)
            return
        is_large = self.row.stored and len(state) >= states.LARGE_BYTES
        admitted = self.admitted
        as_text = bool(admitted.transcript and admitted.transcript.names_approvals)
        self._inheritance = commit.Inheritance(
            asker=asker_of(admitted.identity, as_text, admitted.hides_preamble),
            state=await prepared(states.prepare, self.admitted.large_state, state) if is_large else state,
            checkpoint=self._checkpoints.newest.position if self._checkpoints.newest else None,
            waiting=list(self.admitted.pauses.waiting),
            pauses=self._translation.pauses,
            notes=turn.notes,
            history_bytes=self.admitted.history_bytes,
            transcript=self.admitted.transcript,
            state_digest=replays.state_digest(self.owner, self.row, state, self._checkpoints.newest),
            fingerprint=(await self.agent.inspection()).fingerprint,
        )

    def _remember(self, response: Response) -> None:
        remember, left = self.admitted.remember, self._inheritance
        # One that leaves an approval open could be continued only by a stored turn.
        if remember and left and not left.waiting and response["status"] in ("completed", "incomplete"):
            assert isinstance(left.state, bytes)
            remember(self.admitted.history, response["output"], left.state, self._checkpoints.newest)

    def _final_response(self, last_items: list[Item]) -> Response:
        done = self._translation
        response = {**self._response, "output": self._writer.output + last_items, "usage": done.usage}
        if self._failure:
            return response | {"status": self._failure.status, **self._failure.ending()}
        if done.needs_consent or done.cut_short:
            # No reason in the SDKs' closed list fits consent, and the AI SDK refuses a null one.
            details = {"reason": done.cut_short} if done.cut_short else None
            return response | {"status": "incomplete", "incomplete_details": details}
        return response | {"status": "completed", "completed_at": int(clock.estimate())}

    async def _commit(self) -> Response:
        inheritance = None if self._failure else self._inheritance
        last_items = [pause.item for pause in inheritance.pauses] if inheritance else []
        response = self._final_response(last_items)
        deadline = time.monotonic() + conf().lease_seconds
        while True:
            with suppress(db.DatabaseUnavailable):
                try:
                    return await self._try_commit(response, inheritance, last_items)
                except turns.LeaseLost:
                    await self._count_late()
                    await self._keep_steps_late()
                    if content := self._unstored_content(response):
                        await db.write(unstored.keep_if_held, self.owner, self.row, content)
                    return await db.read(self._as_stored)
            if time.monotonic() > deadline:
                return self._failed_with(failures.NOT_STORED)
            await asyncio.sleep(0.2)

    async def _try_commit(
        self, response: Response, inheritance: commit.Inheritance | None, last: list[Item]
    ) -> Response:
        await self._actions.flush()
        events = []
        if self._stored:
            await self._stored.close()
            if self._failure is failures.SHUTDOWN and self.row.attempts_left:
                await self._count_late()
                await self._keep_steps_late()
                await db.write(leases.give_back, self.owner, self.row)
                return {**self._response, "status": "queued"}
            events = self._stored.events + self._writer.ending(response, last)
        ending = commit.Ending(
            response=response,
            inheritance=inheritance,
            exception=self.exception,
            events=events,
            content=self._unstored_content(response),
            steps=self._steps("" if self.exception else self._traceback),
        )
        await db.write(commit.finish, self.owner, self.row, ending)
        return response

    def _steps(self, exception: str) -> turn_steps.Packed | None:
        if not (self._actions.steps or self._traceback) or not self.admitted.keeps_steps:
            return None
        trace_id = spans.trace_id(self.admitted.trace)
        # Of an agent that raised before its first step, there may still be the trace id to keep.
        if not (self._actions.steps or exception or trace_id):
            return None
        return turn_steps.pack(self._actions.steps, trace_id, clipped(exception, MAX_ERROR))

    async def _keep_steps_late(self) -> None:
        if packed := self._steps(self._traceback):
            await db.write(turn_steps.keep_late, self.owner, self.row, packed)

    def _unstored_content(self, response: Response) -> unstored.Content | None:
        if self.row.stored:
            return None
        return unstored.Content(self.admitted.echo, self.admitted.input, response["output"], self._traceback)

    async def _count_late(self) -> None:
        """Or a caller could get round a quota by cancelling or deleting each turn before its end."""
        tokens = {key: self._translation.usage[key] for key in ("input_tokens", "output_tokens")}
        if any(tokens.values()) and not self._counted:
            if await db.write(usage.count_late, self.owner, self.row, **tokens):
                telemetry.count_tokens(self.agent.name, **tokens)
            self._counted = True

    def _as_stored(self) -> Response:
        """What became of a turn that this run no longer holds. Its own earlier commit may have landed."""
        enter(self.owner)
        row = turns.by_id(self.owner, self.row.id)
        if row is None or row.deleted_at or row.session.deleted_at:
            return self._failed_with(failures.CANCELLED)
        if row.stored:
            return stored.response(self.owner, row, counted=False)
        return {
            **self._response,
            "output": self._writer.output,
            "status": row.status,
            **stored.ending(self.owner, row),
        }

    def _failed_with(self, failure: Failure) -> Response:
        return {**self._response, "output": self._writer.output, "status": failure.status, **failure.ending()}


def _history(
    bodies: list[bytes],
    upcoming: list[Item],
    limit: int | None,
    hides_preamble: bool,
    files: input_files.Contents | None,
) -> list[Item]:
    items = stored.decode_items(bodies)
    items = without_preamble(items) if hides_preamble else items
    items = items if limit is None else newest(items, limit, upcoming)
    return items if files is None else input_files.inlined(items, files)
