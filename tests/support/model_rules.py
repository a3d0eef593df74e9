"""What OpenAI's and Anthropic's services refuse, as their references and error messages state it."""

import re
from itertools import takewhile

from tests.support.model_replies import signature


def fault_in(request):
    """Why the real service would answer 400, or None."""
    rules = {"completions": _chat, "responses": _responses, "messages": _anthropic}[request.api]
    return next(rules(request), None) if request.items else "The request has no messages."


def _chat(request):
    if request.body.get("tools") == []:
        yield "tools may not be empty."
    if not request.body.get("tools") and request.body.get("tool_choice"):
        yield "tool_choice is only allowed when tools are specified."
    for index, message in enumerate(request.items):
        calls = [call["id"] for call in message.get("tool_calls") or []]
        results = takewhile(lambda later: later["role"] == "tool", request.items[index + 1 :])
        parts = message["content"] if isinstance(message.get("content"), list) else []
        if calls and sorted(calls) != sorted(result["tool_call_id"] for result in results):
            yield "A message with tool_calls must be followed by a tool message for each."
        if any(len(call_id) > 40 for call_id in calls):
            yield "A tool call's id is longer than 40 characters."
        if message.get("content") is None and not calls and not message.get("refusal"):
            yield "A message needs content."
        if message["role"] != "user" and any(part["type"] not in ("text", "refusal") for part in parts):
            yield "Only the user's messages may hold images, files or audio."


def _responses(request):
    if request.body.get("previous_response_id") or request.body.get("conversation"):
        yield "This service has stored nothing."
    called = set()
    for item in request.items:
        kind = item.get("type", "message")
        if kind == "function_call":
            called.add(item["call_id"])
        if kind == "function_call_output" and item["call_id"] not in called:
            yield "No tool call was found for a function call output."
        if len(item.get("call_id", "")) > 64:
            yield "A call_id is longer than 64 characters."
        if kind == "reasoning" and item.get("id") and not item.get("encrypted_content"):
            yield "An item with that id was not found, since items are not kept when store is false."
        if kind == "message" and isinstance(item["content"], list):
            said = item["role"] == "assistant"
            if any(said != (part["type"] in ("output_text", "refusal")) for part in item["content"]):
                yield f"A part's type does not fit the role {item['role']}."


def _anthropic(request):
    turns = []
    for message in request.items:
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if message["role"] not in ("user", "assistant"):
            yield "System text belongs in the system parameter."
        if not blocks or any(block["type"] == "text" and not block["text"].strip() for block in blocks):
            yield "Messages and text blocks may not be empty."
        # The service joins neighbouring messages of one role.
        if turns and turns[-1][0] == message["role"]:
            turns[-1][1].extend(blocks)
        else:
            turns.append((message["role"], list(blocks)))
    for (_, blocks), (_, following) in zip(turns, [*turns[1:], ("user", [])], strict=True):
        calls = [block for block in blocks if block["type"] == "tool_use"]
        results = takewhile(lambda block: block["type"] == "tool_result", following)
        if sorted(call["id"] for call in calls) != sorted(result["tool_use_id"] for result in results):
            yield "Each tool_use needs its tool_result at the start of the next message."
        if not all(re.fullmatch(r"[\w-]+", c["id"], re.A) and isinstance(c["input"], dict) for c in calls):
            yield "A tool_use has a bad id, or an input that is no object."
        if any(b["type"] == "thinking" and b.get("signature") != signature(b["thinking"]) for b in blocks):
            yield "A thinking block has an invalid signature."
    said = [blocks for role, blocks in turns if role == "assistant"]
    thinks = request.body.get("thinking", {}).get("type") == "enabled"
    in_a_loop = said and turns[-1][1] and all(block["type"] == "tool_result" for block in turns[-1][1])
    if thinks and in_a_loop and not any(b["type"].endswith("thinking") for its in said for b in its[:1]):
        yield "With thinking on, the turn that called a tool must start with its thinking block."
