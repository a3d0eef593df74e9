"""A tool loop written by hand, which keeps its messages in checkpoints."""

import json
from contextlib import suppress

from openai import AsyncOpenAI

import agenthost
from agenthost.protocol.items import is_user_message, text_of


def register(name, model_url, *tools, **options):
    client = AsyncOpenAI(base_url=model_url, api_key="unused")
    by_name = {tool.__name__: tool for tool in tools}

    @agenthost.agent(name, **options)
    async def run(turn):
        messages = await turn.checkpoints.latest() or []

        def tell(call_id, result):
            messages.append({"role": "tool", "tool_call_id": call_id, "content": result})

        for outcome in turn.outcomes:
            tell(outcome.ref, outcome.output)
        for decision in turn.approvals:
            result = "The user denied this call."
            if decision.approved:
                result = "The tool failed."
                with suppress(LookupError):
                    async with turn.action(decision.name, decision.arguments):
                        result = turn.send_files(by_name[decision.name](**decision.arguments))
                yield agenthost.ToolCall(decision.name, decision.arguments, result, approval_id=decision.id)
            tell(decision.ref, result)
        for item in turn.missed + turn.input:
            if is_user_message(item):
                messages.append({"role": "user", "content": _content(item)})
            elif item["type"] == "message":
                messages.append({"role": "assistant", "content": text_of(item)})
            elif item["type"] == "mcp_call":
                function = {"name": item["name"], "arguments": item["arguments"]}
                call = {"id": item["id"], "type": "function", "function": function}
                messages.append({"role": "assistant", "tool_calls": [call]})
                tell(item["id"], item.get("output", ""))

        if not turn.waiting:
            said, calls = "", []
            system = [{"role": "system", "content": turn.instructions}] if turn.instructions else []
            async with (
                turn.model_call("m", instructions=turn.instructions),
                await client.chat.completions.create(
                    model="m", messages=system + messages, stream=True
                ) as reply,
            ):
                async for chunk in reply:
                    for choice in chunk.choices:
                        calls += [call.model_dump() for call in choice.delta.tool_calls or []]
                        if choice.delta.content:
                            said += choice.delta.content
                            yield choice.delta.content
            messages.append({"role": "assistant", "content": said, "tool_calls": calls})
            for call in calls:
                arguments = json.loads(call["function"]["arguments"])
                yield agenthost.ApprovalRequest(call["function"]["name"], arguments, ref=call["id"])
        await turn.checkpoints.save(messages)


def _content(message):
    if all("text" in part for part in message["content"]):
        return text_of(message)
    return [_part(part) for part in message["content"]]


def _part(part):
    if "text" in part:
        return {"type": "text", "text": part["text"]}
    if "image_url" in part:
        return {"type": "image_url", "image_url": {"url": part["image_url"]}}
    return {"type": "file", "file": {key: part[key] for key in part if key != "type"}}
