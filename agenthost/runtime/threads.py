"""Threads for agents' blocking code and for the host's own, kept apart so that neither waits for the other.

All are daemons, so that a stuck one cannot keep the process from ending, and none outlives its database
connections.
"""

import asyncio
import contextvars
import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ParamSpec, TypeVar

from asgiref.sync import ThreadSensitiveContext
from django.db import connections

from sessions_app.conf import conf

Params = ParamSpec("Params")
Result = TypeVar("Result")
HOST_THREADS = 16
# For one agent's `allow`, and for one caller of it.
ALLOW_THREADS, ALLOW_USER_THREADS = 32, 4
# For the storage of files, and for one user's calls of it.
STORAGE_THREADS, STORAGE_USER_THREADS = 64, 4


@dataclass(eq=False)
class _Call:
    function: Callable[[], Any]
    turn: "TurnThreads | None" = None
    future: Future[Any] = field(default_factory=Future)

    def run(self) -> None:
        if self.future.set_running_or_notify_cancel():
            try:
                self.future.set_result(self.function())
            except BaseException as error:
                self.future.set_exception(error)


class _Pool:
    """Starts a thread for each call for which `has_room` holds. The other calls wait."""

    def __init__(self, name: str, has_room: Callable[["_Pool", _Call], bool]) -> None:
        self.running: set[_Call] = set()
        # The running calls of each turn, user and agent.
        self.counts: Counter[Hashable] = Counter()
        self._name, self._has_room = name, has_room
        self._waiting: deque[_Call] = deque()
        self._lock = threading.Lock()

    def submit(self, call: _Call) -> Future[Any]:
        with self._lock:
            if starts := self._has_room(self, call):
                self._note(call, 1)
            else:
                self._waiting.append(call)
        if starts:
            threading.Thread(target=self._work, args=[[call]], name=self._name, daemon=True).start()
        return call.future

    def drop_cancelled(self) -> None:
        with self._lock:
            self._waiting = deque(call for call in self._waiting if not call.future.cancelled())

    def _note(self, call: _Call, change: int) -> None:
        (self.running.add if change > 0 else self.running.discard)(call)
        for key in (call.turn, call.turn.user, call.turn.agent) if call.turn else ():
            self.counts[key] += change
            if not self.counts[key]:
                del self.counts[key]

    def _work(self, calls: list[_Call]) -> None:
        while calls:
            try:
                (call := calls.pop()).run()
                connections.close_all()
            finally:
                with self._lock:
                    self._note(call, -1)
                    if following := next((one for one in self._waiting if self._has_room(self, one)), None):
                        self._waiting.remove(following)
                        self._note(following, 1)
                        calls.append(following)


def _room_for_agent(pool: _Pool, call: _Call) -> bool:
    turn, given = call.turn, conf()
    assert turn is not None
    # A turn's own thread may be waiting for this very call.
    if turn.has_own_thread and pool.counts[turn] == 1:
        return True
    within_shares = (
        pool.counts[turn.user] < given.user_threads and pool.counts[turn.agent] < given.agent_threads / 2
    )
    return within_shares and len(pool.running) < given.agent_threads


def _room_for_allow(pool: _Pool, call: _Call) -> bool:
    asking = call.turn
    assert asking is not None
    if asking.has_own_thread and pool.counts[asking] == 1:
        return True
    return pool.counts[asking.user] < ALLOW_USER_THREADS and pool.counts[asking.agent] < ALLOW_THREADS


def _room_for_storage(pool: _Pool, call: _Call) -> bool:
    assert call.turn is not None
    return pool.counts[call.turn.user] < STORAGE_USER_THREADS and len(pool.running) < STORAGE_THREADS


def _room_for_host(pool: _Pool, _: _Call) -> bool:
    return len(pool.running) < HOST_THREADS


_agents = _Pool("agenthost-agent", _room_for_agent)
_storage = _Pool("agenthost-storage", _room_for_storage)
_host, _sign_in, _others = (
    _Pool(f"agenthost-{name}", _room_for_host) for name in ("host", "sign-in", "other")
)
current: contextvars.ContextVar["TurnThreads | None"] = contextvars.ContextVar(
    "agenthost_threads", default=None
)


async def for_host(function: Callable[..., Result], *arguments: Any) -> Result:
    """Run work of the host's own that would hold up the event loop."""
    result: Result = await asyncio.wrap_future(_host.submit(_Call(partial(function, *arguments))))
    return result


async def for_storage(user: Hashable, function: Callable[..., Result], *arguments: Any) -> Result:
    """Run work that may wait for the storage of files."""
    call = _Call(partial(function, *arguments), TurnThreads(user, ""))
    result: Result = await asyncio.wrap_future(_storage.submit(call))
    return result


def for_sign_in(function: Callable[..., Result], *arguments: Any) -> Future[Result]:
    """Run work that may wait for an identity provider."""
    return _sign_in.submit(_Call(partial(function, *arguments)))


class TurnThreads(Executor):
    """Stands for one turn. As an executor it is the turn's own thread, which starts on first use."""

    pool = _agents

    def __init__(self, user: Hashable, agent: str) -> None:
        self.user, self.agent = user, agent
        self.ended_at: float | None = None
        self._calls: queue.SimpleQueue[_Call | None] | None = None
        self._serving: Future[None] | None = None

    @property
    def has_own_thread(self) -> bool:
        return bool(self._serving and self._serving.running())

    def submit(
        self, fn: Callable[Params, Result], /, *args: Params.args, **kwargs: Params.kwargs
    ) -> Future[Result]:
        call = _Call(partial(fn, *args, **kwargs), self)
        if self.ended_at:  # A task that the agent left running.
            return self.pool.submit(call)
        if self._calls is None:
            self._calls = queue.SimpleQueue()
            self._serving = self.pool.submit(_Call(partial(_serve, self._calls), self))
        self._calls.put(call)
        return call.future

    async def take_sync_calls(self) -> None:
        """Run this task's `sync_to_async` calls. By default they share a thread with every other turn's."""
        # Never left, since tasks that the agent leaves running could then make no such call.
        context = await ThreadSensitiveContext(executor=self).__aenter__()  # type: ignore[no-untyped-call]
        context.token = None  # It closes a reference cycle around all of the turn's data.

    def end(self) -> None:
        self.ended_at = time.monotonic()
        if self._calls and self._serving:
            self._calls.put(None)
            if self._serving.cancel():
                while call := self._calls.get():
                    call.future.cancel()
        self.pool.drop_cancelled()


class AllowThreads(TurnThreads):
    """Stands for one call of an agent's `allow`. One that hangs takes no thread from a turn."""

    pool = _Pool("agenthost-allow", _room_for_allow)

    def __init__(self, user: Hashable, agent: str) -> None:
        super().__init__((user, agent), agent)


def _serve(calls: queue.SimpleQueue[_Call | None]) -> None:
    while call := calls.get():
        call.run()
        del call


class DefaultExecutor(ThreadPoolExecutor):
    """What `asyncio.to_thread` and `run_in_executor` use. asyncio insists on this base class."""

    def submit(
        self, fn: Callable[Params, Result], /, *args: Params.args, **kwargs: Params.kwargs
    ) -> Future[Result]:
        work = partial(fn, *args, **kwargs)
        if turn := current.get():
            # With the turn's context, which `run_in_executor` would drop, and the guards with it.
            return turn.pool.submit(_Call(partial(contextvars.copy_context().run, work), turn))
        return _others.submit(_Call(work))


def stuck() -> Counter[tuple[str, Hashable]]:
    """By agent and user, the threads that still run a second after their turn has ended."""
    turns, before = (call.turn for call in list(_agents.running)), time.monotonic() - 1
    return Counter(
        (turn.agent, turn.user) for turn in turns if turn and turn.ended_at and turn.ended_at < before
    )


def stuck_limit(agent: str, user: Hashable = None) -> str | None:
    """Whether the "user" or the "agent" has too many stuck threads for a turn. No user stops an agent."""
    most = conf().stuck_threads
    share = max(most // 4, 1)
    if len(_agents.running) < share:
        return None
    counts = {its_user: count for (its_agent, its_user), count in stuck().items() if its_agent == agent}
    if counts.get(user, 0) >= share:
        return "user"
    return "agent" if sum(min(count, share) for count in counts.values()) >= most else None
