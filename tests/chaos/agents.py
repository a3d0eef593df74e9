"""The agent under fire. Its reply shows whose history and state it was given."""

import asyncio
import json
import os
from pathlib import Path

import agenthost
from agenthost.protocol.items import is_user_message, text_of
from sessions_app.sql import turn_path

if os.environ.get("CHAOS_BREAK_FENCING"):
    turn_path.is_leased = lambda owner, turn: True


@agenthost.agent("subject", default=True, resumable=True)
async def subject(turn):
    for decision in turn.approvals:
        if decision.approved:
            with Path(os.environ["CHAOS_LEDGER"]).open("a") as ledger:
                ledger.write(decision.arguments["for"] + "\n")
            yield agenthost.ToolCall("pay", decision.arguments, "paid")
    done = await turn.checkpoints.latest() if turn.resumed else 0
    for step in range(done, 2):
        yield agenthost.Reasoning(f"Step {step}. ")
        await asyncio.sleep(0.08)
        await turn.checkpoints.save(step + 1)
    heard = [text_of(item) for item in turn.history if is_user_message(item)]
    yield json.dumps({"user": turn.user_id, "heard": heard, "state": turn.state.get("heard", [])})
    turn.state["heard"] = heard + [turn.text] * bool(turn.text)
    if turn.text.endswith("pay"):
        yield agenthost.ApprovalRequest("pay", {"for": turn.text})
