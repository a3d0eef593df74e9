"""Deciding approvals through the operator API and the command."""

import json

import pytest
from django.core.management import CommandError

from tests.governance.people import command
from tests.support import agents
from tests.support.admin import audited
from tests.support.client import items, ok, refusal
from tests.support.database import new_key
from tests.support.servers import wait_until

BY_RITA = {"reviewer": "rita@shop.example", "reason": "Ticket 1"}


@pytest.fixture
def payer(api):
    agents.payer("own")
    return agents.payer(default=True, reviewed=["pay"])


def ask(caller, text="40", **fields):
    return [item["id"] for item in items(caller.say(text, **fields), "mcp_approval_request")]


def test_a_back_end_reads_and_approves_in_a_reviewers_name(payer, alice, operator):
    [asked], ops = ask(alice), operator()
    [listed] = ok(ops.get("/approvals"))["data"]
    assert [listed[key] for key in ("id", "user", "agent", "tool")] == [asked, "alice", "payer", "pay"]
    assert ("arguments" in listed, audited("approval.read")) == (False, [])
    assert json.loads(ok(ops.get(f"/approvals/{asked}"))["arguments"]) == {"amount": 40}
    [read] = audited("approval.read")

    for wrong in ({"reviewer": " "}, {"reviewer": "a\nb"}, {"reviewer": "x" * 201}, {"reason": ""}):
        reply = ops.post(f"/approvals/{asked}/approve", params=BY_RITA | wrong)
        assert (reply.status_code, [reply.json()["error"]["param"]]) == (400, list(wrong))
    decided = ok(ops.post(f"/approvals/{asked}/approve", params=BY_RITA))
    assert (decided["status"], decided["reviewer"]) == ("approved", "rita@shop.example")
    assert refusal(ops.post(f"/approvals/{asked}/deny", params=BY_RITA)) == (400, "approval_already_used")
    wait_until(lambda: ok(ops.get(f"/approvals/{asked}"))["next_response_status"] == "completed")
    [entry] = audited("approval.approved")
    assert (entry.actor, entry.details["reviewer"]) == (read.actor, "rita@shop.example")
    assert (payer.paid, ok(ops.get("/approvals"))["data"]) == ([40], [])


def test_a_key_denies_but_cannot_approve_a_users_own_and_reaches_no_other_tenant(payer, alice, operator):
    [reviewed], [own], ops, other = ask(alice), ask(alice, model="own"), operator(), operator("theirs")
    assert ok(other.get("/approvals"))["data"] == []
    for method, tail in (("GET", ""), ("POST", "/approve"), ("POST", "/deny")):
        real, missing = (
            other.request(method, f"/approvals/{id}{tail}", params=BY_RITA) for id in (reviewed, "%00")
        )
        assert (real.status_code, real.json()) == (404, missing.json())
    assert refusal(ops.post(f"/approvals/{own}/approve", params=BY_RITA)) == (403, "approval_needs_user")
    assert ok(ops.post(f"/approvals/{own}/deny", params={"reason": "Fraud"}))["status"] == "denied"


def test_the_list_is_filtered_and_paged_past_one_that_was_decided_meanwhile(payer, alice, bob, operator):
    def listed(**query):
        return [row["id"] for row in ok(ops.get("/approvals", params=query))["data"]]

    reviewed, own, ops = ask(alice, "1 2 3"), ask(bob, model="own"), operator()
    assert (listed(needs_reviewer="true"), listed(user="bob"), listed(limit=2)) == (
        reviewed,
        own,
        reviewed[:2],
    )
    ok(ops.post(f"/approvals/{reviewed[1]}/deny", params=BY_RITA))
    assert listed(after=reviewed[1]) == [reviewed[2], *own]
    assert operator("theirs").get("/approvals", params={"after": reviewed[0]}).status_code == 400


def test_the_command_lists_shows_approves_and_denies(payer, api):
    first, second = ask(api.user("ann", key=new_key("acme")), "40 50")

    def approvals(*arguments):
        return command("approvals", *arguments, "--tenant", "acme")

    assert command("approvals", "list") == ""
    assert [json.loads(line)["id"] for line in approvals("list", "--json").splitlines()] == [first, second]
    assert approvals("list").splitlines()[0].endswith("reviewer  ann  payer  pay")
    assert '"amount": 40' in approvals("show", first)
    with pytest.raises(CommandError, match="No such approval"):
        command("approvals", "approve", first, "--reason", "Ticket 1")
    assert "pay is denied" in approvals("deny", second, "--reason", "Too much")
    assert "pay is approved" in approvals("approve", first, "--reason", "Ticket 1", "--reviewer", "Rita")
    with pytest.raises(CommandError, match="already approved by Rita"):
        approvals("deny", first, "--reason", "Late")
    wait_until(lambda: json.loads(approvals("show", first, "--json"))["next_response_status"] == "completed")
    assert payer.paid == [40]
