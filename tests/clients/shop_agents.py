"""What the shop serves beside the demo agents. An effect is a line in a file that the host never sees."""

import os
from pathlib import Path

import agenthost
from agenthost import demo
from agenthost.protocol.items import text_of


def take_effect(turn, tool):
    with Path(os.environ["SHOP_EFFECTS"]).open("a") as effects:
        print(turn.user_id, tool, file=effects)


@agenthost.agent("till", resumable=True)
async def till(turn):
    """The demo `refunds`, with payments that can be counted."""
    async for output in demo.refunds(turn):
        if isinstance(output, agenthost.ToolCall):
            take_effect(turn, output.name)
        yield output


@agenthost.agent("wordy")
async def wordy(turn):
    """Counts its turns, in a reply with all that clients trim, join, drop or rewrite."""
    turn.state["turns"] = turn.state.get("turns", 0) + 1
    yield agenthost.Reasoning("Thinking.")
    yield " Looking. \n"
    yield agenthost.ToolCall("locate", {"city": "Malmö"}, "On the map.")
    yield '\nFound &amp; <b>kept</b>:\n\n```json\n{"city": "Malmö"}\n```\n\n'
    yield f"Turn {turn.state['turns']}: {turn.text}\n"


@agenthost.agent("filing")
async def filing(turn):
    """Counts its turns, and gives a file in each. The second has nothing else."""
    turn.state["turns"] = turn.state.get("turns", 0) + 1
    if turn.state["turns"] != 2:
        yield f"Turn {turn.state['turns']}: {turn.text}"
    yield agenthost.File("a_report.pdf", b"%PDF-1.7")


@agenthost.agent("crashing")
async def crashing(turn):
    """Counts its turns, and fails after a tool when it is told to ship."""
    turn.state["turns"] = turn.state.get("turns", 0) + 1
    yield f"Turn {turn.state['turns']}. "
    if not turn.text.endswith("Ship it"):
        return
    take_effect(turn, "ship")
    yield agenthost.ToolCall("ship", {}, "Shipped.")
    raise RuntimeError("after the tool")


@agenthost.agent("curious")
async def curious(turn):
    yield f"Noted {turn.answers[0].output}." if turn.answers else agenthost.Question("Which size?")


@agenthost.agent("shell")
async def shell(turn):
    """Has Codex run a command."""
    turn.state["turns"] = turn.state.get("turns", 0) + 1
    if results := [text_of(item) for item in turn.input if item["type"] == "function_call_output"]:
        yield f"Turn {turn.state['turns']}: {results[0].split()[-1]}"
    else:
        yield agenthost.FunctionCall("exec_command", {"cmd": "echo hello"})
