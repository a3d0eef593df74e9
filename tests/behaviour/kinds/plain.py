"""A tool loop written by hand, which keeps its messages in checkpoints."""

import json

from openai import AsyncOpenAI

import agenthost
from agenthost.protocol.items import is_user_message, text_of


def register(name, model_url, pay, **options):
    client = AsyncOpenAI(base_url=model_url, api_key="unused")

    @agenthost.agent(name, **options)
    async def run(turn):
        messages = await turn.checkpoints.latest() or []

        def tell(call_id, result):
            messages.append({"role": "tool", "tool_call_id": call_id, "content": result})

        for outcome in turn.outcomes:
            tell(outcome.ref, outcome.output)
        for decision in turn.approvals:
            result = pay(**decision.arguments) if decision.approved else "The user denied this call."
            tell(decision.ref, result)
            if decision.approved:
                yield agenthost.ToolCall("pay", decision.arguments, result, approval_id=decision.id)
        for item in turn.missed + turn.input:
            if is_user_message(item):
                messages.append({"role": "user", "content": text_of(item)})
            elif item["type"] == "message":
                messages.append({"role": "assistant", "content": text_of(item)})
            elif item["type"] == "mcp_call":
                function = {"name": item["name"], "arguments": item["arguments"]}
                call = {"id": item["id"], "type": "function", "function": function}
                messages.append({"role": "assistant", "tool_calls": [call]})
                tell(item["id"], item.get("output", ""))

        if not turn.waiting:
            said, calls = "", []
            async with await client.chat.completions.create(
                model="m", messages=messages, stream=True
            ) as reply:
                async for chunk in reply:
                    for choice in chunk.choices:
                        calls += [call.model_dump() for call in choice.delta.tool_calls or []]
                        if choice.delta.content:
                            said += choice.delta.content
                            yield choice.delta.content
            messages.append({"role": "assistant", "content": said, "tool_calls": calls})
            for call in calls:
                arguments = json.loads(call["function"]["arguments"])
                yield agenthost.ApprovalRequest("pay", arguments, ref=call["id"])
        await turn.checkpoints.save(messages)
