"""A refund agent whose payments a reviewer decides. It needs no model. README.md walks through it."""

import re

import agenthost


@agenthost.agent("refunds", version="1", reviewed=["pay"], default=True)
async def refunds(turn):
    for decision in turn.approvals:
        if not decision.approved:
            yield "That refund was not paid. "
            continue
        async with turn.action("pay", decision.arguments):
            receipt = f"Paid {decision.arguments['amount']} by bank transfer."  # Call your bank here.
        yield agenthost.ToolCall("pay", decision.arguments, receipt)
        yield f"{receipt} "
    if amount := re.search(r"\d{1,9}", turn.text):
        yield "I have asked a colleague to approve your refund."
        yield agenthost.ApprovalRequest("pay", {"amount": int(amount[0]), "because": turn.text})
    elif turn.text:
        yield "How much should I refund?"
