"""The transport for Python code in this process: a call becomes a request, on the loop that runs turns."""

import asyncio
import atexit
import json
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from contextvars import Context, ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from django.core.serializers.json import DjangoJSONEncoder
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from agenthost.agents import registry
from agenthost.agents.outputs import File
from agenthost.agents.turn import Identity
from agenthost.api import accounts, answers, bodies, delivery, errors, issuers
from agenthost.api.turns import INLINE_BYTES
from agenthost.logs import request_ids
from agenthost.protocol.errors import ApiError, invalid, unsupported
from agenthost.protocol.ids import new_id
from agenthost.protocol.items import Item, cited_files
from agenthost.protocol.request import FIELDS, PLAIN, Delivery, ResponseRequest, parse_request
from agenthost.protocol.response import Response
from agenthost.protocol.wire import parse_body
from agenthost.replies import Reply
from agenthost.resources import responses
from agenthost.runtime import callers, file_store, stored, threads, turn_loop
from agenthost.runtime.callers import key_of
from agenthost.runtime.run import Run
from agenthost.runtime.supervisor import close_if_started, supervisor
from sessions_app import budget, codec, db
from sessions_app.conf import conf
from sessions_app.database import connection
from sessions_app.models import TENANT_NAME
from sessions_app.scopes import Owner, enter
from sessions_app.stores import files
from sessions_app.stores.files import FileInfo

Result = TypeVar("Result")
# Of turns that tools start inside one another.
MAX_DEPTH = 8
CLOSING_SECONDS = 10
_WAY_OUT = (
    "Call agenthost outside transaction.atomic(), or in transaction.on_commit(). Under ATOMIC_REQUESTS, "
    "mark the view with @transaction.non_atomic_requests, and under pytest-django use "
    "django_db(transaction=True)."
)
_depth: ContextVar[int] = ContextVar("agenthost_depth", default=0)


class Ended(NamedTuple):
    response: Response
    # The agent's traceback, if it raised.
    exception: str
    files: list[File]


@dataclass(frozen=True)
class Caller:
    """An end user, for whom the project's own code speaks."""

    identity: Identity

    def send(self, input: str | list[Item], *, agent: str, **request: Any) -> Reply:
        refuse_on_a_loop("Use `await agenthost.arun(...)`, or `await asyncio.to_thread(reply.approve)`.")
        refuse_under_write_lock()
        return Reply(self, *_result(self._start(agent, input, **request)))

    async def asend(self, input: str | list[Item], *, agent: str, **request: Any) -> Reply:
        return Reply(self, *await asyncio.wrap_future(self._start(agent, input, **request)))

    def retrieve(self, response_id: str) -> Reply:
        refuse_on_a_loop("Use `await asyncio.to_thread(reply.refreshed)`.")
        _refuse_if_forked()
        return Reply(self, *_result(_submit(retrieve(self.identity, response_id), Context())))

    def _start(
        self, agent: str, input: str | list[Item], *, idempotency_key: str | None = None, **fields: Any
    ) -> Future[Ended]:
        _refuse_if_forked()
        _check_identity(self.identity)
        _check_request(agent, fields)
        # Nothing else of the caller's context may reach the agent: it holds a request's or a turn's threads.
        context, trace = Context(), {"request_id": request_ids.get().get("request_id") or new_id("req")}
        context.run(_depth.set, _depth.get() + 1)
        context.run(request_ids.set, dict(trace))
        TraceContextTextMapPropagator().inject(trace)
        work = take_turn(self.identity, body_of(agent, input, fields), _delivery(idempotency_key), trace)
        return _submit(work, context)


def body_of(agent: str | None, input: str | list[Item], fields: dict[str, Any]) -> bytes:
    reference = {"type": "agent_reference", "name": agent}
    if type(fields.get("conversation")) is int:  # The key of an order or a ticket.
        fields = fields | {"conversation": str(fields["conversation"])}
    values = {"input": input, "agent_reference": reference, **fields}
    return (
        "{" + ",".join(f"{json.dumps(name)}:{as_json(name, values[name])}" for name in values) + "}"
    ).encode()


def as_json(name: str, value: object) -> str:
    """With what a project's code has at hand as text: lazy translations, UUIDs, dates and decimals."""
    try:
        return json.dumps(value, cls=DjangoJSONEncoder)
    except TypeError as error:
        raise TypeError(f"`{name}` must hold only JSON's types. {error}.") from None


async def take_turn(
    identity: Identity, body: bytes, how: Delivery = PLAIN, trace: dict[str, str] | None = None
) -> Ended:
    def parse() -> ResponseRequest:
        return parse_request(parse_body(body, conf().max_body_values), how)

    async with _as_request(identity) as reservation:
        if len(body) > conf().max_body_bytes:
            raise bodies.too_large(conf().max_body_bytes)
        await reservation.reserve(len(body))
        wanted = await threads.for_host(parse) if len(body) > INLINE_BYTES else parse()
        starting = asyncio.create_task(answers.start_as(identity, wanted, trace or {}))
        try:
            answer = await asyncio.shield(starting)
            response = await answer.response()
        except asyncio.CancelledError:
            # As with a request, a turn runs on for a while if a retry could still find it.
            if how.idempotency_key:
                starting.cancel()
            else:
                starting.add_done_callback(_stop)
            raise
        cited = await _cited_files(identity, response)
    exception = answer.started.exception if isinstance(answer.started, Run) else ""
    return Ended(stored.copy(response), exception, cited)  # A response shares its defaults with all others.


async def retrieve(identity: Identity, response_id: str) -> Ended:
    async with _as_request(identity):
        response: Response = stored.copy(await db.read(responses.retrieve, identity, response_id))
        return Ended(response, "", await _cited_files(identity, response))


async def _cited_files(identity: Identity, response: Response) -> list[File]:
    ids = [cited["file_id"] for item in response["output"] for cited in cited_files(item)]
    if not ids or (user := await db.read(callers.existing, identity)) is None:
        return []
    found = []
    # Outside the budget: the turn has run, and a refusal now would invite a second one.
    for info in await db.read(_existing, user.as_owner(), ids):
        data = b"".join([chunk async for chunk in file_store.chunks(user.as_owner(), info)])
        found.append(File(info.name, data, info.media_type, id=info.id))
    return found


def _existing(owner: Owner, ids: list[str]) -> list[FileInfo]:
    enter(owner)
    return [files.info(owner, row) for file_id in ids if (row := files.find(owner, file_id))]


def refuse_on_a_loop(advice: str) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return
    raise RuntimeError(f"This call of agenthost would block the running event loop. {advice}")


def refuse_under_write_lock() -> None:
    """agenthost writes on connections of its own, which would wait for the caller's while that waits too."""
    if connection.vendor == "sqlite" and connection.connection and connection.connection.in_transaction:
        raise RuntimeError(f"This thread's transaction holds SQLite's one write lock. {_WAY_OUT}")


@asynccontextmanager
async def _as_request(identity: Identity) -> AsyncIterator[budget.Reservation]:
    """What the API's middleware does: the gate, the user's share of the process, and one kind of refusal."""
    reservation = budget.Reservation(key_of(identity))
    try:
        await supervisor().gate.require()
        await accounts.clear_for_reuse(identity)
        reservation.enter()
        try:
            budget.current.set(reservation)
            yield reservation
        finally:
            reservation.leave()
    except (budget.OverLimit, budget.ProcessFull, db.DatabaseUnavailable, codec.Tampered) as error:
        # From async code there is no seeing whether a transaction further up the stack has the lock.
        if getattr(error.__cause__ and error.__cause__.__cause__, "sqlite_errorname", "") == "SQLITE_BUSY":
            message = f"A transaction holds SQLite's one write lock, perhaps the caller's own. {_WAY_OUT}"
            raise ApiError(503, "database_unavailable", message, retry_after=2) from error
        raise await errors.refusal_for(identity, error) from error


def _stop(starting: "asyncio.Task[answers.Answer]") -> None:
    if not (starting.cancelled() or starting.exception()) and isinstance(
        run := starting.result().started, Run
    ):
        run.stop()


def _submit(work: Coroutine[Any, Any, Result], context: Context) -> Future[Result]:
    return context.run(asyncio.run_coroutine_threadsafe, work, turn_loop.current())


def _result(future: Future[Result]) -> Result:
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C, or a task's soft time limit.


def _check_identity(identity: Identity) -> None:
    try:
        issuers.check_user_id(identity.user_id or "")
    except ApiError as error:
        raise error.about("user") from None
    if not TENANT_NAME.match(identity.tenant):
        raise invalid("tenant", "must be 1 to 128 letters, digits, dots, dashes and underscores")


def _check_request(agent: str, fields: dict[str, Any]) -> None:
    if unknown := fields.keys() - FIELDS:
        raise TypeError(f"{min(unknown)!r} is not a field of a request that agenthost.run() takes.")
    if fields.get("stream"):
        raise unsupported("stream", "needs a request over HTTP. A call from Python returns the whole reply")
    if not isinstance(agent, str):
        raise TypeError(
            f"Give the agent's registered name, and not an object of type {type(agent).__name__}."
        )
    if agent not in registry.agents:
        known = ", ".join(sorted(registry.agents)) or "none. Set AGENTHOST_AGENTS"
        message = f"No agent is called {agent!r}. This process has {known}."
        raise ApiError(404, "model_not_found", message, param="agent")
    if _depth.get() >= MAX_DEPTH:
        raise RecursionError(f"Turns have started one another {MAX_DEPTH} deep, which is the limit.")


def _delivery(key: object) -> Delivery:
    if key is None:
        return PLAIN
    key = str(key) if type(key) in (int, UUID) else key
    if not (isinstance(key, str) and 0 < len(key) <= delivery.MAX_LENGTH and key.isprintable()):
        raise invalid("idempotency_key", f"must be a str of 1 to {delivery.MAX_LENGTH} printable characters")
    return Delivery(idempotency_key=key)


def _refuse_if_forked() -> None:
    if db.is_forked():
        raise RuntimeError(
            "This process was forked after its parent began to run turns. It lacks their threads, and would "
            "share the agents' connections. Run turns only after the fork, or start children by spawning."
        )


@atexit.register
def _close() -> None:
    """End the turns that still run, and close the agents and their shared resources."""
    if loop := turn_loop.own_if_started():
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(close_if_started(), loop).result(CLOSING_SECONDS)
