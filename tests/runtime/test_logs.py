"""What the log says, and leaves out, when a task or a turn ends badly."""

import asyncio
import gc
import json
import logging
import threading
from types import SimpleNamespace

import pytest

import agenthost
from agenthost.logs import JsonFormatter
from agenthost.runtime import sinks
from sessions_app.stores.turns import LeaseLost
from tests.support.client import ok
from tests.support.servers import wait_until

pytestmark = pytest.mark.sqlite_only


def test_a_hosted_log_has_no_text_of_an_exception_that_no_task_retrieved(caplog, monkeypatch):
    async def fail():
        raise ValueError("what a user said")

    async def forget_a_task():
        await asyncio.wait([asyncio.create_task(fail())])

    monkeypatch.setattr(caplog.handler, "formatter", JsonFormatter())  # All tests share the handler.
    asyncio.run(forget_a_task())
    gc.collect()
    assert "ValueError" in [json.loads(line).get("exception") for line in caplog.text.splitlines()]
    assert "what a user said" not in caplog.text


def test_a_turn_that_is_cancelled_before_its_checkpoint_is_not_logged_as_a_failure(alice, caplog):
    started, cancelled = threading.Event(), threading.Event()

    @agenthost.agent("saver", default=True)
    async def saver(turn):
        started.set()
        await asyncio.to_thread(cancelled.wait, 60)
        await turn.checkpoints.save(1)

    caplog.set_level(logging.INFO, "agenthost.turns")
    response = alice.say(background=True)
    assert started.wait(60)
    ok(alice.http.post(f"/responses/{response['id']}/cancel"))
    cancelled.set()
    wait_until(lambda: "Turn of saver: cancelled" in caplog.text)
    assert "Agent saver failed" not in caplog.text


def test_a_write_of_events_that_fails_after_its_agent_was_stopped_logs_no_error(monkeypatch):
    unhandled = []

    async def stop_during_a_write():
        asyncio.get_running_loop().set_exception_handler(lambda _, context: unhandled.append(context))
        writing, may_fail = asyncio.Event(), asyncio.Event()

        async def write(*_):
            writing.set()
            await may_fail.wait()
            raise LeaseLost

        monkeypatch.setattr(sinks, "db", SimpleNamespace(write=write))
        stream = sinks.StoredStream(None, None)
        stream.send({"delta": "text"})
        agent = asyncio.create_task(stream.make_room())
        await writing.wait()
        agent.cancel()
        await asyncio.wait([agent])
        may_fail.set()
        await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()})

    asyncio.run(stop_during_a_write())
    gc.collect()
    assert unhandled == []
