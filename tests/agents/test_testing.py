"""agenthost.testing. The manual's example of it runs outside Django, in tests/test_docs.py."""

import json

import pytest

import agenthost
from agenthost.testing import AgentFailed, ApiError, Host
from tests.support import agents


def test_users_branches_and_hosts_are_kept_apart():
    agents.recall()
    with Host() as host, Host() as other:
        first = host.user("alice").send("one", conversation="c")
        heard = [
            json.loads(reply.text)["heard"]
            for reply in (
                first.send("two"),
                host.user("bob").send("two", conversation="c"),
                host.user("alice", tenant="acme").send("two", conversation="c"),
                other.user("alice").send("two", conversation="c"),
            )
        ]
    assert heard == [["one"], [], [], []]


def test_an_approval_is_used_once():
    seen = agents.payer(default=True)
    with Host() as host:
        asked = host.user("alice").send("5")
        assert asked.approve().text == "paid. "
        with pytest.raises(ApiError) as refused:
            asked.deny()
    assert (refused.value.code, seen.paid) == ("approval_already_used", [5])


def test_a_question_is_answered_and_claims_arrive():
    @agenthost.agent("asker")
    async def asker(turn):
        yield (
            f"{turn.answers[0].output} {turn.claims['plan']}" if turn.answers else agenthost.Question("Size?")
        )

    with Host() as host:
        asked = host.user("alice", claims={"plan": "pro"}).send("hi", agent="asker")
        assert asked.answer({"size": 9}).text == '{"size": 9} pro'


def test_a_failure_raises_with_the_agents_traceback_unless_told_not_to():
    agents.recall()
    with Host() as host, pytest.raises(AgentFailed, match="a private detail"):
        host.user(None).send("fail")
    with Host(raise_failures=False) as host:
        assert host.user(None).send("fail").status == "failed"
