import asyncio

import pytest

from agenthost.api import key_checks
from sessions_app import db

pytestmark = pytest.mark.sqlite_only


@pytest.fixture
def look_ups(monkeypatch):
    """Each look-up that has started, as a future that the test answers."""
    started = asyncio.Queue()

    async def look_up(work):
        started.put_nowait(answer := asyncio.get_running_loop().create_future())
        return await answer

    monkeypatch.setattr(db, "look_up", look_up)
    return started


def ask(key="ahk_one"):
    return asyncio.create_task(key_checks.tenant_of(key))


def test_a_request_never_takes_the_answer_of_a_look_up_that_began_before_it(look_ups):
    async def scenario():
        early = [ask(), ask()]
        before_revocation = await look_ups.get()
        late = [ask(), ask()]
        await asyncio.sleep(0)
        before_revocation.set_result("acme")
        (await look_ups.get()).set_result(None)
        return await asyncio.gather(*early, *late)

    assert asyncio.run(scenario()) == ["acme", "acme", None, None]
    assert look_ups.empty() and not key_checks._waiting


def test_each_key_has_its_own_look_up_and_one_who_leaves_cancels_nobody_elses(look_ups):
    async def scenario():
        leaving, staying, other = ask(), ask(), ask("ahk_two")
        first, second = await look_ups.get(), await look_ups.get()
        leaving.cancel()
        first.set_result("one"), second.set_result("two")
        return await asyncio.gather(staying, other)

    assert asyncio.run(scenario()) == ["one", "two"]


def test_an_outage_fails_all_who_wait_and_the_next_request_asks_again(look_ups):
    async def scenario():
        early = ask()
        failing = await look_ups.get()
        late = ask()
        await asyncio.sleep(0)
        failing.set_exception(db.DatabaseUnavailable())
        errors = await asyncio.gather(early, late, return_exceptions=True)
        again = ask()
        (await look_ups.get()).set_result("acme")
        return [*map(type, errors), await again]

    assert asyncio.run(scenario()) == [db.DatabaseUnavailable, db.DatabaseUnavailable, "acme"]
