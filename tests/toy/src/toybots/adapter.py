"""Hosts a Bot. Every tool needs approval."""

import json
from contextlib import aclosing, suppress
from functools import partial

from agenthost import Adapter, ApprovalRequest, Inspection, ToolCall
from agenthost.adapters import Exchange, check_options, text_of, transcribed


class BotAdapter(Adapter):
    def __init__(self, bot, may_store, /, **options):
        check_options("a Bot", options)
        self.bot = bot

    async def inspect(self):
        tools = frozenset(self.bot.tools)
        applies = frozenset({"earlier_messages", "input_image", "input_file"})
        return Inspection(shape=tools, tools=tools, answers_together=True, applies=applies)

    def run(self, turn):
        return transcribed(turn, "toybots/1", convert, partial(self._run, turn))

    async def _run(self, turn, transcript):
        added = list(transcript.paused or ())
        approved = {decision.ref: decision for decision in turn.approvals if decision.approved}
        for call in added[-1]["tool_calls"] if added else ():
            if decision := approved.get(call["id"]):
                result = "The tool failed."
                with suppress(LookupError):
                    async with turn.action(decision.name, decision.arguments):
                        result = turn.send_files(self.bot.tools[decision.name](**decision.arguments))
                yield ToolCall(decision.name, decision.arguments, result, approval_id=decision.id)
            else:
                result = transcript.result_for(call["id"])
            added.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        added += transcript.new

        async with turn.model_call("m"), aclosing(self.bot.reply(transcript.past + added)) as pieces:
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
        elif all("text" in part for part in step["content"]):
            messages.append({"role": step["role"], "content": text_of(step)})
        else:
            messages.append({"role": step["role"], "content": [chat_part(part) for part in step["content"]]})
    return messages


def chat_part(part):
    if "text" in part:
        return {"type": "text", "text": part["text"]}
    if "image_url" in part:
        return {"type": "image_url", "image_url": {"url": part["image_url"]}}
    return {"type": "file", "file": {"filename": part.get("filename"), "file_data": part["file_data"]}}
