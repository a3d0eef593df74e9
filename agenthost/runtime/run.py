"""Runs one admitted turn to its end, in the web process or a worker, holding no connection."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import replace

from agenthost.agents.fields import Unsupported
from agenthost.agents.outputs import File, FunctionCall, Progress, ToolCall, Usage
from agenthost.agents.registry import Agent
from agenthost.agents.steps import described, traceback_parts
from agenthost.agents.turn import Turn, running_turn
from agenthost.protocol.errors import ApiError
from agenthost.protocol.events import EventWriter
from agenthost.protocol.items import Item
from agenthost.protocol.response import Failure, Response
from agenthost.protocol.wire import lossless_json
from agenthost.runtime import (
    agent_view,
    commit,
    direct_callers,
    event_loop,
    failures,
    input_files,
    refusals,
    replays,
    states,
    stored,
    telemetry,
    threads,
)
from agenthost.runtime.admission import Admitted, asker_of
from agenthost.runtime.callers import key_of
from agenthost.runtime.ended_run import EndedRun
from agenthost.runtime.flag import Flag
from agenthost.runtime.output_files import FileRefused
from agenthost.runtime.reviewed_calls import NotApproved
from agenthost.runtime.sinks import BUFFER_BYTES, LiveStream, StoredStream
from agenthost.runtime.timers import Timer
from agenthost.runtime.translation import Translation
from agenthost.runtime.turn_actions import TurnActions
from agenthost.runtime.turn_stores import TurnCheckpoints, TurnMemory, prepared
from agenthost.toolboxes.interruptions import Halted
from sessions_app import budget, codec, db
from sessions_app.conf import conf
from sessions_app.scopes import enter
from sessions_app.stores import approvals, decisions, owners, turns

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
        self._memory = TurnMemory(self.owner, self.row)
        self._over = Flag()
        self._failure: Failure | None = None
        self.exception = self._traceback = ""
        self._inheritance: commit.Inheritance | None = None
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
            with telemetry.Observation(self.row, self.owner.user_id, self.admitted.trace) as observation:
                await self._run_agent(observation)
                self.admitted.history.give_back_unused()
                observation.response = response = await self._ended().commit()
                observation.usage = self._translation.usage
            self._remember(response)
        finally:
            response = response or self._ended().failed_with(failures.NOT_STORED)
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
        timer = Timer(limit, self._stop_at_limit)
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
            turn = agent_view.build(
                admitted, self.agent, files, self._translation, self._actions, self._checkpoints, self._memory
            )
            running_turn.set(turn)
            threads.current.set(its_threads)
            await its_threads.take_sync_calls()
            async with aclosing(self.agent.adapter.run(turn)) as outputs:
                yield_at = 0.0
                async for output in outputs:
                    # Nearly every output is text, which is spared a coroutine and the other kinds' checks.
                    if isinstance(output, str) and not (self._translation.files or self._over.is_set()):
                        self._translation.take_text(output)
                    else:
                        await self._take(output, turn)
                    if self._translation.size > self._max_output_bytes:
                        self.stop(failures.OUTPUT_LIMIT)
                    elif self._translation.pauses and not self.row.stored:
                        self.stop(failures.NEEDS_STORE)
                    elif self._sink and self._sink.size > BUFFER_BYTES and not self._failure:
                        await self._sink.make_room()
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
    def _stop_at_limit(self) -> None:
        self.stop(failures.TIME_LIMIT)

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
        if is_lost := isinstance(error, turns.LeaseLost):
            failure = failures.INTERRUPTED
        # The message may quote the conversation, of which store=false keeps nothing.
        self._traceback = "".join(traceback_parts(error))
        self.exception = self._traceback if self.row.stored else type(error).__name__
        self.stop(failure)
        if not is_lost:  # It was cancelled or taken for dead, which is no fault of the agent's.
            telemetry.log_agent_error(self.row, error)  # Last, since a project's formatter may raise.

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
            checkpoint=self._checkpoints.newest,
            waiting=list(self.admitted.pauses.waiting),
            pauses=self._translation.pauses,
            notes=turn.notes,
            history_bytes=self.admitted.history_bytes,
            transcript=self.admitted.transcript,
            state_digest=replays.state_digest(self.owner, self.row, state, self._checkpoints.newest),
            fingerprint=(await self.agent.inspection()).fingerprint,
        )

    def _ended(self) -> EndedRun:
        return EndedRun(
            admitted=self.admitted,
            writer=self._writer,
            translation=self._translation,
            actions=self._actions,
            memories=self._memory.keys_read or (),
            stream=self._stored,
            failure=self._failure,
            inheritance=None if self._failure else self._inheritance,
            exception=self.exception,
            traceback=self._traceback,
        )

    def _remember(self, response: Response) -> None:
        remember, left = self.admitted.remember, self._inheritance
        # One that leaves an approval open could be continued only by a stored turn.
        if remember and left and not left.waiting and response["status"] in ("completed", "incomplete"):
            assert isinstance(left.state, bytes)
            remember(self.admitted.history, response["output"], left.state, self._checkpoints.newest)
