"""Turns, branches, pauses, failures, deletes and prunes in any order, beside a model of the result."""

import hashlib
import json
from dataclasses import dataclass, field

import pytest
from django.db import connection
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

import agenthost
from checkpoints_app.models import Checkpoint
from sessions_app.models import Session, Turn
from tests.support.client import decide, ok, text
from tests.support.database import empty_database, prune_now, rows

PICK = st.integers(0, 1000)
PLAN = st.fixed_dictionaries(
    {"saves": st.integers(0, 4), "large": st.booleans(), "ending": st.sampled_from(["done", "pause", "fail"])}
)


def register():
    @agenthost.agent("planned", default=True)
    async def run(turn):
        plan, latest = json.loads(turn.instructions), await turn.checkpoints.latest()
        trail = latest["trail"] if latest else []
        assert not latest or latest["padding"] in ("", padding(trail))
        approved = [decision.arguments["name"] for decision in turn.approvals if decision.approved]
        yield json.dumps({"trail": trail, "state": turn.state, "approved": approved})
        turn.state["last"] = plan["name"]
        for step in range(plan["saves"]):
            trail = [*trail, f"{plan['name']}.{step}"]
            await turn.checkpoints.save({"trail": trail, "padding": padding(trail) if plan["large"] else ""})
        if plan["ending"] == "pause":
            yield agenthost.ApprovalRequest("pay", {"name": plan["name"]})
        if plan["ending"] == "fail":
            raise RuntimeError


def padding(trail):
    """Large enough to be stored as a difference, and different for each trail."""
    return "".join(hashlib.shake_128(step.encode()).hexdigest(600) for step in trail)


@dataclass(eq=False)
class Node:
    """What a child of this turn must be given."""

    response: dict | None = None
    trail: list = field(default_factory=list)
    state: dict = field(default_factory=dict)
    session: object = None
    pending: bool = False
    parent: "Node | None" = None
    kept: bool = False
    paused: bool = False
    stale: bool = False

    def ancestors(self):
        return [self, *self.parent.ancestors()] if self.parent else [self]

    def start(self):
        """After a deletion, the nearest turn that cannot have read it and was not paused."""
        clean = (one for one in self.ancestors() if one.kept and not one.stale and not one.paused)
        return next(clean, Node()) if self.stale else self


class Sessions(RuleBasedStateMachine):
    def __init__(self, caller):
        super().__init__()
        empty_database()
        self.caller, self.nodes, self.head, self.count = caller, [], Node(), 0
        self.everyone = []

    def pick(self, index):
        return self.nodes[index % len(self.nodes)]

    def run(self, parent, plan, *, approve=False, in_conversation=False):
        self.count += 1
        name = f"t{self.count}"
        place = {"conversation": "c"} if in_conversation else {"after": parent.response}
        said = decide(parent.response) if approve else "go on"
        response = self.caller.say(said, instructions=json.dumps({**plan, "name": name}), **place)
        approved = [parent.state["last"]] if approve else []
        start = parent.start()
        assert json.loads(text(response)) == {
            "trail": start.trail,
            "state": start.state,
            "approved": approved,
        }
        parent.pending = False
        session = "c" if in_conversation else parent.session or name
        pauses, kept = plan["ending"] == "pause", plan["ending"] != "fail"
        child = Node(response, start.trail, start.state, session, pauses, parent, kept, pauses)
        child.stale = parent.stale and not kept
        if kept:
            child.trail = start.trail + [f"{name}.{step}" for step in range(plan["saves"])]
            child.state = {"last": name}
            self.head = child if in_conversation else self.head
        self.everyone.append(child)
        self.nodes.append(child)

    @rule(plan=PLAN)
    def start_chain(self, plan):
        self.run(Node(), plan)

    @rule(plan=PLAN)
    def converse(self, plan):
        self.run(self.head, plan, in_conversation=True)

    @precondition(lambda self: self.nodes)
    @rule(index=PICK, plan=PLAN)
    def branch(self, index, plan):
        self.run(self.pick(index), plan)

    @precondition(lambda self: any(node.pending for node in self.nodes))
    @rule(plan=PLAN)
    def approve(self, plan):
        paused = next(node for node in self.nodes if node.pending)
        self.run(paused, plan, approve=True)
        assert self.caller.refusal(decide(paused.response)) == (400, "approval_already_used")

    @precondition(lambda self: self.nodes)
    @rule(index=PICK)
    def delete_response(self, index):
        node = self.pick(index)
        ok(self.caller.http.delete(f"/responses/{node.response['id']}"))
        self.nodes.remove(node)
        for later in self.everyone:
            if node.kept and node in later.ancestors():
                later.stale, later.pending = True, False

    @precondition(lambda self: self.head.response)
    @rule()
    def delete_conversation(self):
        ok(self.caller.http.delete("/conversations/c"))
        self.nodes, self.head = [node for node in self.nodes if node.session != "c"], Node()

    @rule()
    def prune(self):
        prune_now()
        stored = {(row.session_id, row.position): row for row in rows(Checkpoint)}
        reachable = [node.response["id"] for node in (*self.nodes, self.head) if node.trail]
        turns = rows(Turn, response_id__in=reachable, checkpoint__isnull=False)
        ends = {(turn.session_id, turn.checkpoint) for turn in turns}
        assert set(stored) == ends | {(end[0], base) for end in ends for base in stored[end].bases}
        assert rows(Session, changed_at__isnull=False) == []

    def teardown(self):
        self.prune()
        probe = {"saves": 0, "large": False, "ending": "fail"}
        for node in list(self.nodes):
            self.run(node, probe)
        self.run(self.head, probe, in_conversation=True)


@pytest.mark.slow
def test_whatever_is_resumable_restores_its_state_and_nothing_else_is_kept(alice, is_short):
    register()
    examples = 20 if connection.vendor == "sqlite" and not is_short else 10
    limits = settings(max_examples=examples, stateful_step_count=30, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(lambda: Sessions(alice), settings=limits)
