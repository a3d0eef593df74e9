"""The agents that local mode serves when none are named. They need no model or key."""

import asyncio
import re
from collections.abc import AsyncIterator

import agenthost
from agenthost.protocol.items import text_of


@agenthost.agent("echo", default=True)
async def echo(turn: agenthost.Turn) -> AsyncIterator[agenthost.Output]:
    """Repeats the message word by word, and counts the turns of its branch."""
    turn.state["turns"] = turn.state.get("turns", 0) + 1
    results = [text_of(item) for item in turn.input if item["type"] == "function_call_output"]
    if turn.tools and not results and turn.options.get("tool_choice") == "required":
        yield agenthost.FunctionCall(turn.tools[0]["name"], {})
        return
    said = results[-1] if results else turn.text
    words = re.findall(r"\S+\s*", f"Hello {turn.user_id or 'stranger'}. Turn {turn.state['turns']}: {said}")
    for word in words:
        yield word
        await asyncio.sleep(min(0.02, 1 / len(words)))
    yield agenthost.Usage(len(said.split()), len(words))


@agenthost.agent("refunds", resumable=True)
async def refunds(turn: agenthost.Turn) -> AsyncIterator[agenthost.Output]:
    """A workflow of three steps: check the order, wait for approval, pay."""
    for decision in turn.approvals:
        if decision.approved:
            async with turn.action(decision.name, decision.arguments):
                receipt = "Paid."
            yield agenthost.ToolCall(decision.name, decision.arguments, receipt)
            await turn.checkpoints.save({"step": "paid", **decision.arguments}, label="paid")
        verdict = "paid" if decision.approved else "denied"
        yield f"The refund of {decision.arguments.get('amount')} was {verdict}. "
    if not turn.text:
        for outcome in turn.outcomes:  # The user has asked for the reply to a decision again.
            verdict = ("paid" if outcome.output == "Paid." else "approved") if outcome.approved else "denied"
            yield f"The refund of {outcome.arguments.get('amount')} was {verdict}. "
        return
    amount = re.search(r"\d{1,9}", turn.text)
    refund = {"amount": int(amount[0]) if amount else 25}
    await turn.checkpoints.save({"step": "checked", **refund}, label="checked")
    yield f"The order qualifies for a refund of {refund['amount']}. It needs your approval."
    await turn.checkpoints.save({"step": "waiting", **refund}, label="waiting")
    yield agenthost.ApprovalRequest("pay_refund", refund)
    yield agenthost.Usage(len(turn.text.split()), 12)
