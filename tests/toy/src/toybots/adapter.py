"""Hosts a Bot. Every tool needs approval."""

import json
from contextlib import aclosing
from functools import partial

from agenthost import Adapter, ApprovalRequest, Inspection, ToolCall
from agenthost.adapters import Exchange, check_options, text_of, transcribed


class BotAdapter(Adapter):
    def __init__(self, bot, may_store, /, **options):
        check_options("a Bot", options)
        self.bot = bot

    async def inspect(self):
        tools = frozenset(self.bot.tools)
        return Inspection(
            shape=tools, tools=tools, answers_together=True, applies=frozenset({"earlier_messages"})
        )

    def run(self, turn):
        return transcribed(turn, "toybots/1", convert, partial(self._run, turn))

    async def _run(self, turn, transcript):
        added = list(transcript.paused or ())
        approved = {decision.ref: decision for decision in turn.approvals if decision.approved}
        for call in added[-1]["tool_calls"] if added else ():
            if decision := approved.get(call["id"]):
                result = self.bot.tools[decision.name](**decision.arguments)
                yield ToolCall(decision.name, decision.arguments, result, approval_id=decision.id)
            else:
                result = transcript.result_for(call["id"])
            added.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        added += transcript.new

        async with aclosing(self.bot.reply(transcript.past + added)) as pieces:
            async for piece in pieces:
                if isinstance(piece, str):
                    yield piece
                else:
                    added.append(piece)

        calls = added[-1]["tool_calls"]
        for call in calls:
            function = call["function"]
            yield ApprovalRequest(function["name"], json.loads(function["arguments"]), ref=call["id"])
        (transcript.keep_paused if calls else transcript.keep)(added)


def convert(steps):
    messages = []
    for step in steps:
        if isinstance(step, Exchange):
            function = {"name": step.name, "arguments": step.arguments}
            call = {"id": step.call_id, "type": "function", "function": function}
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": step.call_id, "content": step.result})
        else:
            messages.append({"role": step["role"], "content": text_of(step)})
    return messages
