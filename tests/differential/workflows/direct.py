"""Runs a workflow as Agent Framework's manual does: one object, which is run again or given responses."""

import json
from itertools import groupby

from agent_framework import AgentResponse, AgentResponseUpdate, Content, Message, Workflow
from agent_framework.orchestrations import (
    AgentRequestInfoResponse,
    HandoffAgentUserRequest,
    MagenticPlanReviewResponse,
)
from pydantic import BaseModel

from tests.differential.scenario import Decide, Got, Say


class Direct:
    def __init__(self, build, options):
        built = build()
        self.thing, self.pending = built() if callable(built) else built, {}

    async def turn(self, step):
        got = Got()
        try:
            await (self._workflow if isinstance(self.thing, Workflow) else self._agent)(step, got)
        except Exception:
            return Got(status="failed")
        return got

    async def _workflow(self, step, got):
        responses = {key: _response(step, event, i) for i, (key, event) in enumerate(self.pending.items())}
        start = {"responses": responses} if responses else {"message": _message(step.given)}
        self.pending, outputs, drafts = {}, [], []
        async for event in self.thing.run(stream=True, **start):
            if event.type == "output":
                outputs.append((event.executor_id, event.data))
            elif event.type == "intermediate":
                drafts.append((event.executor_id, event.data))
            elif event.type == "request_info":
                self.pending[event.request_id] = event
                _ask(event.data, got)
        for data in _whole(outputs):
            _show(data, got)
        got.commentary = "".join(map(_text, _whole(drafts)))

    async def _agent(self, step, got):
        if isinstance(step, Decide):
            given = Message("user", [one.to_function_approval_response(step.given) for one in self.pending])
        else:
            given = _message(step.given)
        response = await self.thing.run(given, stream=True).get_final_response()
        _show(response, got)
        self.pending = response.user_input_requests
        for request in self.pending:
            _ask(request, got)


def _whole(outputs):
    """With each agent's updates joined into its response."""
    for (_, streamed), run in groupby(outputs, lambda one: (one[0], isinstance(one[1], AgentResponseUpdate))):
        values = [data for _, data in run]
        yield from [AgentResponse.from_updates(values)] if streamed else values


def _message(given):
    if isinstance(given, str):
        return given
    return Message("user", [part.get("text") or Content.from_uri(part["image_url"]) for part in given])


def _response(step, event, index):
    if isinstance(step, Say):
        return HandoffAgentUserRequest.create_response(_message(step.given))
    if isinstance(step, Decide):
        verdict = step.given[index] if isinstance(step.given, list) else step.given
        return event.data.to_function_approval_response(verdict)
    if event.response_type is MagenticPlanReviewResponse:
        return event.data.approve() if step.given == "approve" else event.data.revise(step.given)
    if event.response_type is AgentRequestInfoResponse:
        return AgentRequestInfoResponse.from_strings([] if step.given == "approve" else [step.given])
    if event.response_type is Content:
        return Content.from_function_result(event.data.call_id, id=event.data.id, result=step.given)
    return step.given if event.response_type is str else json.loads(step.given)


def _ask(request, got):
    if isinstance(request, Content) and request.type == "function_approval_request":
        got.approvals.append((request.function_call.name, request.function_call.parse_arguments()))
    elif not isinstance(request, HandoffAgentUserRequest):
        got.questions += 1


def _show(data, got):
    got.text += _text(data)
    if isinstance(data, AgentResponse):
        contents = (content for message in data.messages for content in message.contents)
        got.sources += [source["url"] for content in contents for source in content.annotations or ()]
        if data.finish_reason in ("length", "content_filter"):
            got.status = "incomplete"


def _text(data):
    if isinstance(data, BaseModel):
        return json.dumps(data.model_dump(mode="json"))
    if isinstance(data, AgentResponse):
        return "".join(message.text for message in data.messages)
    return data if isinstance(data, str) else data.text
