"""Two users chat, edit, regenerate, retry and delete at random, in windows whose texts look alike."""

import json
import random
from collections import Counter

import pytest

import agenthost
from agenthost.protocol.items import is_user_message, text_of
from sessions_app.models import Turn
from tests.replays.windows import STYLES, Window, user
from tests.support.client import ok
from tests.support.database import rows

STEPS = 120


class Chat(Window):
    """`lineage` has the response id of each exchange."""

    def __init__(self, caller, rng, number):
        chat_id = rng.choice([None, f"chat-{number}"])
        super().__init__(caller, rng.choice(STYLES), chat_id=chat_id, headers={"x-agent-pauses": "text"})
        self.lineage, self.trimmed, self.is_told_apart = [], [], bool(chat_id) or self.style == "whole"

    def cut(self, first, last):
        del self.exchanges[first:last], self.lineage[first:last]


@pytest.fixture
def witness(api):
    """Its replies depend on the message alone, and all else that it keeps names the turn that kept it."""
    seen = []

    @agenthost.agent("witness", default=True)
    async def run(turn):
        results = [item["output"] for item in turn.history + turn.input if item["type"] == "mcp_call"]
        seen.append(
            {
                "id": turn.response_id,
                "kept": turn.state.get("path", []) + (await turn.checkpoints.latest() or []),
                "looked": [result for result in results if result.startswith("resp_")],
                "heard": [text_of(item) for item in turn.history + turn.input if is_user_message(item)],
                "paid": [decision.id for decision in turn.approvals if decision.approved],
            }
        )
        turn.state["path"] = [*turn.state.get("path", []), turn.response_id]
        await turn.checkpoints.save(turn.state["path"])
        for decision in turn.approvals:
            yield agenthost.ToolCall("pay", {}, "paid", approval_id=decision.id) if decision.approved else ""
        if turn.text == "look":
            yield agenthost.ToolCall("look", {}, turn.response_id)
        yield f"You said {turn.text}."
        if turn.text == "pay":
            yield agenthost.ApprovalRequest("pay", {})

    return seen


@pytest.mark.parametrize("seed", range(3))
def test_no_agent_sees_what_is_not_its_own_and_no_approved_tool_runs_twice(alice, bob, witness, seed):
    rng, counts = random.Random(seed), Counter()
    chats = [Chat(caller, rng, number) for number in range(3) for caller in (alice, bob)]

    for step in range(STEPS):
        chat = chats[at := rng.randrange(len(chats))]
        length, message = len(chat.exchanges), rng.choice(["hi", "hi", "look", "pay"])
        move = (
            rng.choice(["say"] * 6 + ["edit", "regenerate", "retry", "new", "cut", "delete"])
            if length
            else "say"
        )
        if move == "new":
            chats[at] = Chat(chat.caller, rng, step + 3)
            continue
        if move == "regenerate":
            message = chat.exchanges[-1][0][0]["content"]
            chat.cut(length - 1, None)
        elif move == "edit":
            chat.cut(rng.randrange(length), None)
        elif move == "cut" and chat.is_told_apart:
            # What is left may read as the chat's own beginning, from which it is then an edit.
            chat.trimmed.append(chat.lineage[0])
            chat.cut(0, 1)
        elif move == "delete":
            chat.caller.http.delete(f"/responses/{rng.choice(chat.lineage)}")
        elif chat.exchanges and chat.exchanges[-1][0][0]["content"] == "pay":
            message = rng.choice(["approve", "approve", "approve", "deny", "hi"])

        reply = chat.post([user(message)])
        if reply.status_code == 400:
            assert reply.json()["error"]["code"] in (
                "item_not_found",
                "approval_closed",
                "approval_already_used",
            )
            chats[at] = Chat(chat.caller, rng, step + 3)
            continue
        saw = witness[-1]
        if move == "retry":
            assert ok(chat.post([user(message)], **{"x-stainless-retry-count": "1"})) == reply.json()
            assert witness[-1] is saw
        sent = [sent[0]["content"] for sent, _ in chat.exchanges] + [message]
        about = json.dumps([seed, step, move, chat.style, sent, saw])
        assert {*chat.lineage, *chat.trimmed}.issuperset(saw["kept"] + saw["looked"]), about
        assert _without_verdicts(saw["heard"]) == _without_verdicts(sent), about
        assert not saw["paid"] or message == "approve", about
        counts.update([move, *saw["paid"], "continued" if saw["kept"] else "fresh"])
        chat.exchanges.append(([user(message)], chat.read(reply)[1]))
        chat.lineage.append(saw["id"])
        # Text alone cannot tell a deleted chat from a look-alike that begins after the deletion.
        if move == "delete" and not chat.is_told_apart:
            chats[at] = Chat(chat.caller, rng, step + 3)

    paid = [count for name, count in counts.items() if name.startswith("mcpr_")]
    assert paid and set(paid) == {1}
    assert counts["continued"] > STEPS / 3 and len(rows(Turn, status="failed")) == 0


def _without_verdicts(messages):
    return [message for message in messages if message not in ("approve", "deny")]
