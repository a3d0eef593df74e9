"""A careless agent fails its own turn, and no other."""

import asyncio
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from asgiref.sync import sync_to_async
from langgraph.graph import START, MessagesState, StateGraph

import agenthost
from agenthost.runtime import threads
from sessions_app.models import Tenant
from tests.support import agents
from tests.support.client import refusal, text
from tests.support.jwks import Issuer
from tests.support.servers import wait_until


def count_tenants():
    return str(Tenant.objects.count())


def sync_agent(turn):
    return count_tenants()


def sync_generator(turn):
    yield count_tenants()


async def async_orm(turn):
    return str(await Tenant.objects.acount())


async def in_a_thread(turn):
    return await asyncio.to_thread(count_tenants)


async def in_any_thread(turn):
    return await sync_to_async(count_tenants, thread_sensitive=False)()


@pytest.mark.postgresql_only
@pytest.mark.parametrize("agent", [sync_agent, sync_generator, async_orm, in_a_thread, in_any_thread])
def test_an_agent_that_uses_the_orm_leaks_no_connection(alice, postgres, agent):
    def connections():
        return postgres.sql("SELECT count(*) FROM pg_stat_activity WHERE usename = 'app'")[0][0]

    agenthost.register("orm", agent, default=True)
    before = connections()
    assert {text(alice.say()) for _ in range(12)} == {"1"}

    wait_until(lambda: connections() <= before + 4, 20)  # The host's own threads may connect meanwhile.


async def leave(error):
    raise error


async def gathered(error):
    await asyncio.gather(leave(error), asyncio.sleep(0.01))


async def grouped(error):
    async with asyncio.TaskGroup() as group:
        group.create_task(leave(error))


async def threaded(error):
    await asyncio.to_thread(asyncio.run, leave(error))


@pytest.mark.sqlite_only
@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt])
@pytest.mark.parametrize("way", [leave, gathered, grouped, threaded])
def test_an_exit_fails_only_its_turn(alice, way, error, background):
    agents.recall()

    @agenthost.agent("leaver")
    async def run(turn):
        yield "before"
        await way(error)

    failed = alice.stream(model="leaver", background=background)[-1]["response"]

    assert failed["status"] == "failed"
    assert alice.wait(alice.say(background=background))["status"] == "completed"


@pytest.mark.sqlite_only
def test_an_exit_in_a_task_that_nobody_awaits_leaves_the_loop_running(alice):
    @agenthost.agent("leaver", default=True)
    async def run(turn):
        asyncio.get_running_loop().create_task(leave(SystemExit))
        await asyncio.sleep(0.05)
        yield "after"

    assert [text(alice.say()) for _ in range(2)] == ["after"] * 2


def test_turns_outlast_a_blocked_loop_and_a_warning_names_the_line(alice, bob, settings, caplog):
    settings.AGENTHOST_LEASE_SECONDS = 3
    gate = agents.gated()

    @agenthost.agent("blocker")
    async def run(turn):
        time.sleep(5)
        yield "woke"

    with ThreadPoolExecutor() as pool:
        bobs = pool.submit(bob.say, model="gated")
        gate.entered.acquire()
        assert text(alice.say(model="blocker")) == "woke"
        time.sleep(1)  # For a reaper to get it wrong.
        gate.open.set()

    assert text(bobs.result()) == "before after"
    [warning] = [message for message in caplog.messages if "blocked the event loop" in message]
    assert "Agent blocker " in warning and f"{__file__}:{run.__code__.co_firstlineno + 2}" in warning


@pytest.mark.sqlite_only
def test_stuck_threads_are_bounded_and_counted_and_one_user_cannot_stop_the_agent(api, alice, settings):
    settings.AGENTHOST_STUCK_THREADS = 4
    release = threading.Event()
    agents.recall()

    @agenthost.agent("sticky", time_limit=1.5)
    def run(turn):
        if turn.text == "stick":
            release.wait()
        return "free"

    def stuck():
        return sum(count for (agent, _), count in threads.stuck().items() if agent == "sticky")

    def stick(users):
        before = stuck()
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda user: user.post("stick", model="sticky"), users))
        wait_until(lambda: stuck() == before + len(users))

    try:
        stick([alice])
        assert alice.refusal(model="sticky") == (429, "rate_limit_exceeded")
        stick([api.user(name) for name in "bcd"])
        assert api.user("e").refusal(model="sticky") == (503, "agent_stuck")
        assert alice.say()["status"] == "completed"
        wait_until(
            lambda: 'agenthost_stuck_threads{agent="sticky"} 4.0' in httpx.get(f"{api.url}/metrics").text
        )
    finally:
        release.set()
    wait_until(lambda: not stuck())
    assert alice.post(model="sticky").status_code not in (429, 503)


@pytest.mark.sqlite_only
def test_slow_sync_nodes_take_no_thread_from_sign_in_or_from_each_other(api, settings):
    entered, release = threading.Semaphore(0), threading.Event()

    def node(state):
        entered.release()
        release.wait()
        return {"messages": [("ai", "done")]}

    agenthost.register("graph", StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile())
    agents.recall()
    with ThreadPoolExecutor(40) as pool, Issuer() as issuer:
        slow = [pool.submit(api.user(f"user-{number}").say, model="graph") for number in range(40)]
        try:
            assert all(entered.acquire(timeout=60) for _ in slow)
            issuer.configure(settings)
            assert api.user(key=issuer.token("late")).say()["status"] == "completed"
        finally:
            release.set()

    assert {text(one.result()) for one in slow} == {"done"}


@pytest.mark.sqlite_only
def test_one_user_holds_only_a_share_of_the_threads(alice, bob, settings):
    settings.AGENTHOST_USER_THREADS = 2
    entered, release = [], threading.Event()

    @agenthost.agent("fan", default=True)
    async def run(turn):
        def work():
            entered.append(turn.text)
            return turn.text == "bob" or release.wait()

        await asyncio.gather(*(asyncio.to_thread(work) for _ in range(5)))
        yield "done"

    with ThreadPoolExecutor() as pool:
        alices = pool.submit(alice.say, "alice")
        try:
            wait_until(lambda: len(entered) >= 2)
            assert (text(bob.say("bob")), entered.count("alice")) == ("done", 2)
        finally:
            release.set()

    assert (text(alices.result()), entered.count("alice")) == ("done", 5)


@pytest.mark.e2e
@pytest.mark.sqlite_only
def test_sigterm_ends_a_process_whose_sync_agent_is_stuck(deployment, tmp_path):
    short = {"AGENTHOST_DRAIN_SECONDS": "1", "AGENTHOST_SHUTDOWN_DELAY_SECONDS": "0"}
    server = deployment.serve("tests.neighbours.careless", **short)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(server.user("alice").post, str(tmp_path), model="stuck")
        wait_until((tmp_path / "entered").exists)
        server.send(signal.SIGTERM)

        assert server.popen.wait(60) == 0
    assert "shutdown" in reply.result().text or refusal(reply.result())[0] == 503


@pytest.mark.e2e
@pytest.mark.sqlite_only
def test_a_process_whose_agent_holds_the_gil_is_not_killed(deployment):
    server = deployment.serve("tests.neighbours.careless", "--workers", 2)

    assert text(server.user("alice").say("8", model="hog")).isdigit()
