"""The agent under fire. Its reply shows whose history and state it was given."""

import asyncio
import json
import os
from pathlib import Path

import agenthost
from agenthost.protocol.items import is_user_message, text_of
from agenthost.runtime import history
from sessions_app.sql import turn_path

if os.environ.get("CHAOS_CACHE_EVERY_HISTORY"):  # These chats are too short to be cached otherwise.
    assert history.CACHED_FROM_BYTES
    history.CACHED_FROM_BYTES = 0
if os.environ.get("CHAOS_BREAK_FENCING"):
    assert turn_path.lock_with_lease
    turn_path.lock_with_lease = lambda owner, turn: turn_path.lock_for_writing(owner)


@agenthost.agent("subject", default=True, resumable=True, reviewed=["refund"])
async def subject(turn):
    """A message ends in its topic: `pay` needs the user's yes, `refund` a reviewer's, and `ship` none."""
    topic = turn.text.rpartition(" ")[2]
    for decision in turn.approvals:
        if decision.approved:
            yield await run_tool(turn, decision.arguments["for"])
    if topic == "ship":
        yield await run_tool(turn, turn.text)
    if "quick" in turn.text:
        await asyncio.sleep(0.05)
    else:
        done = await turn.checkpoints.latest() if turn.resumed else 0
        for step in range(done, 2):
            yield agenthost.Reasoning(f"Step {step}. ")
            await asyncio.sleep(float(os.environ["CHAOS_STEP_SECONDS"]))
            await turn.checkpoints.save(step + 1)
    heard = [text_of(item) for item in turn.history if is_user_message(item)]
    yield json.dumps({"user": turn.user_id, "heard": heard, "state": turn.state.get("heard", [])})
    turn.state["heard"] = heard + [turn.text] * bool(turn.text)
    if topic in ("pay", "refund"):
        yield agenthost.ApprovalRequest(topic, {"for": turn.text})


async def run_tool(turn, said):
    """Its effect is a line in a file, which no fault takes back."""
    tool, arguments = said.rpartition(" ")[2], {"for": said}
    async with turn.action(tool, arguments):
        with Path(os.environ["CHAOS_EFFECTS"]).open("a") as effects:
            effects.write(f"{said}\t{turn.response_id}\n")
    return agenthost.ToolCall(tool, arguments, "done")
