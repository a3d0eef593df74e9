"""Runs a graph as LangGraph's manual does: `ainvoke`, with a checkpointer and one thread."""

import json

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from tests.differential.scenario import Decide, Got, Say


class Direct:
    def __init__(self, build, options):
        self.build, self.options = build, options
        self.storage = {"checkpointer": InMemorySaver(), "store": InMemoryStore(index=options.get("index"))}
        self.interrupts, self.seen = [], set()

    async def turn(self, step):
        graph = self.build()
        graph = (graph.compile() if isinstance(graph, StateGraph) else graph).copy(self.storage)
        config = {"configurable": {"thread_id": "1", **self.options.get("configurable", {})}}
        try:
            state = await graph.ainvoke(self._input(step), config, context=self.options.get("context"))
        except Exception:
            return Got(status="failed")
        self.interrupts = state.get("__interrupt__", [])
        new = [one for one in state["messages"] if one.id not in self.seen]
        self.seen |= {one.id for one in new}
        replies = [one for one in new if one.type == "ai"]
        got = Got("".join(map(_text, replies)), sources=[url for one in replies for url in _sources(one)])
        if (structured := state.get("structured_response")) and not got.text:
            got.text = json.dumps(structured.model_dump())
        elif new and new[-1].type == "tool" and not self.interrupts:
            got.text += new[-1].text
        if replies and _is_cut_short(replies[-1].response_metadata):
            got.status = "incomplete"
        got.approvals = [
            (call["name"], call["args"]) for one in self.interrupts for call in _calls(one.value)
        ]
        got.questions = sum(not _calls(one.value) for one in self.interrupts)
        return got

    def _input(self, step):
        if isinstance(step, Say):
            content = step.given if isinstance(step.given, str) else list(map(_block, step.given))
            return {"messages": [{"role": "user", "content": content}]}
        if not isinstance(step, Decide):
            return Command(resume={one.id: step.given for one in self.interrupts})
        verdicts, resume = iter(step.given if isinstance(step.given, list) else [step.given] * 9), {}
        for one in self.interrupts:
            decisions = [{"type": "approve" if next(verdicts) else "reject"} for _ in _calls(one.value)]
            resume[one.id] = {"decisions": decisions} if "action_requests" in one.value else decisions[0]
        return Command(resume=resume)


def _calls(value):
    return value.get("action_requests", [value]) if isinstance(value, dict) else []


def _text(message):
    refusals = (block["refusal"] for block in message.content_blocks if block["type"] == "refusal")
    return message.text + "".join(refusals)


def _sources(message):
    return [note["url"] for block in message.content_blocks for note in block.get("annotations", ())]


def _is_cut_short(about):
    reasons = {about.get(key) for key in ("finish_reason", "stop_reason", "status")}
    return bool(reasons & {"length", "content_filter", "max_tokens", "refusal", "incomplete"})


def _block(part):
    match part["type"]:
        case "input_text":
            return {"type": "text", "text": part["text"]}
        case "input_image":
            return {"type": "image", "url": part["image_url"]}
        case "input_audio":
            return {"type": "audio", "base64": part["input_audio"]["data"], "mime_type": "audio/wav"}
    data = part["file_data"].partition(",")[2]
    return {"type": "file", "base64": data, "mime_type": "application/pdf", "filename": part["filename"]}
