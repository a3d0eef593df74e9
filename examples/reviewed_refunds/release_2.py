"""The next release pays in cents and to a card, so it could not act on what version 1 has asked for."""

import re

import release_1  # noqa: F401  Served until `agenthost preflight` says that it has no pauses left.

import agenthost


@agenthost.agent("refunds", version="2", reviewed=["pay"], default=True)
async def refunds(turn):
    for decision in turn.approvals:
        if not decision.approved:
            yield "Your card was not credited. "
            continue
        async with turn.action("pay", decision.arguments):
            receipt = f"Credited {decision.arguments['cents'] / 100:.2f} to your card."
        yield agenthost.ToolCall("pay", decision.arguments, receipt)
        yield f"{receipt} "
    if number := re.search(r"\d{1,9}", turn.text):
        yield "A colleague will check this, and the money then goes to your card."
        yield agenthost.ApprovalRequest("pay", {"cents": int(number[0]) * 100, "because": turn.text})
    elif turn.text:
        yield "How much should go back to your card?"
