"""Small agents that tests share. Each function registers one and returns what a test can watch."""

import asyncio
import json
import threading
from types import SimpleNamespace

import agenthost
from agenthost.protocol.items import text_of

CONSENT_LINK = "https://example.com/consent"


def recall(name="recall", **options):
    """Replies with JSON: the messages in its history, and its count of turns on this branch."""
    turns = []

    @agenthost.agent(name, **{"default": name == "recall", **options})
    async def run(turn):
        turns.append(turn)
        turn.state["count"] = turn.state.get("count", 0) + 1
        if turn.text == "fail":
            raise RuntimeError("a private detail")
        heard = [text_of(item) for item in turn.history if item.get("role") == "user"]
        yield json.dumps({"heard": heard, "count": turn.state["count"]})

    return turns


def gated(name="gated", **options):
    """Says "before ", waits until the gate opens, and says "after"."""
    gate = SimpleNamespace(
        open=threading.Event(), entered=threading.Semaphore(0), cancelled=threading.Event()
    )

    @agenthost.agent(name, **options)
    async def run(turn):
        yield "before "
        gate.entered.release()
        try:
            while not gate.open.is_set():
                await asyncio.sleep(0.01)
        except asyncio.CancelledError:
            gate.cancelled.set()
            raise
        yield "after"

    return gate


def payer(name="payer", **options):
    """Asks approval for each number in a message. The instructions "fail early" and "fail late" do so."""
    seen = SimpleNamespace(paid=[], turns=[])

    @agenthost.agent(name, **options)
    async def run(turn):
        seen.turns.append(turn)
        for decision in turn.approvals:
            if decision.approved:
                seen.paid.append(decision.arguments["amount"])
                if turn.instructions == "fail early":
                    raise RuntimeError
                yield agenthost.ToolCall("pay", decision.arguments, f"receipt {decision.arguments['amount']}")
            yield "paid. " if decision.approved else "denied. "
        if turn.instructions == "fail late":
            raise RuntimeError
        for word in filter(str.isdigit, turn.text.split()):
            yield agenthost.ApprovalRequest("pay", {"amount": int(word)}, ref=f"ref-{word}")

    return seen


def consenting(name="consenting"):
    """Asks for consent unless the message ends in "done"."""

    @agenthost.agent(name)
    async def run(turn):
        if turn.text.endswith("done"):
            yield "Welcome."
        else:
            yield "Sign in first."
            yield agenthost.ConsentRequest(CONSENT_LINK)
