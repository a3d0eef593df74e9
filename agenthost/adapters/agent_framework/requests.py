"""What a workflow asks of the user, and their answers."""

import json
from contextlib import suppress
from typing import Any

from agent_framework import (
    AgentExecutorResponse,
    Content,
    Message,
    WorkflowEvent,
)
from pydantic import PydanticSchemaGenerationError, TypeAdapter
from pydantic_core import to_jsonable_python

from agenthost import ConsentRequest, Output, Question, Turn
from agenthost.adapters import denial
from agenthost.adapters.agent_framework import orchestrations, private
from agenthost.adapters.agent_framework.replies import approval_request, arguments_of

Pending = dict[str, WorkflowEvent[Any]]


class Unreadable(ValueError):
    """The user's text is not of the type that the workflow expects. The message is for the user."""


def as_json(value: Any) -> Any:
    def plain(thing: Any) -> Any:
        if hasattr(thing, "to_dict"):
            return thing.to_dict()
        fields = getattr(thing, "__dict__", {})
        return {name: held for name, held in fields.items() if not name.startswith("_")} or str(thing)

    return to_jsonable_python(value, fallback=plain, bytes_mode="base64", inf_nan_mode="null")


def ask(event: WorkflowEvent[Any], turn: Turn) -> Output:
    request = event.data
    match request:
        case Content(type="function_approval_request"):
            return approval_request(request, event.request_id)
        case Content(type="oauth_consent_request"):
            return ConsentRequest(request.consent_link or "")
        case Content(type="function_call"):
            request = {"name": request.name, "arguments": arguments_of(request)}
        case AgentExecutorResponse() if not turn.caller.sees_results:
            # Its conversation holds what the agent's tools returned.
            request = {"executor_id": request.executor_id, "text": request.agent_response.text}
    return Question(as_json(request), request_id=event.request_id, ref=event.request_id)


def responses_to(pending: Pending, turn: Turn) -> tuple[dict[str, Any], list[str]]:
    """This turn's responses by request id, and what to tell the user of each answer that does not fit."""
    responses: dict[str, Any] = {}
    answer_errors = []
    for answer in turn.answers:
        try:
            responses[answer.ref] = _answer(pending[answer.ref], answer.output)
        except Unreadable as error:
            answer_errors.append(str(error))
    for decision in turn.approvals:
        request = pending[decision.ref].data
        # The framework cannot take results for part of a batch and decisions for the rest.
        responses[decision.ref] = (
            _result(request.function_call, denial(decision.reason))
            if turn.outcomes
            else request.to_function_approval_response(decision.approved)
        )
    for outcome in turn.outcomes:
        match pending[outcome.ref].data if outcome.ref in pending else None:
            case Content(type="function_approval_request", function_call=Content() as call):
                responses[outcome.ref] = _result(call, outcome.output)
    return responses, answer_errors


def _result(call: Content, output: str) -> Content:
    return Content.from_function_result(call.call_id or "", id=call.id, result=output)


def _answer(event: WorkflowEvent[Any], text: str) -> Any:
    if event.response_type is not Content:
        try:
            return read(text, [event.response_type])
        except Unreadable:
            if (review := orchestrations.review(event.response_type, text)) is None:
                raise
            return review
    is_call = isinstance(event.data, Content) and event.data.type == "function_call"
    return _result(event.data, text) if is_call else Content.from_text(text)


def read(text: str, kinds: list[Any]) -> Any:
    """`text` as it stands if that fits, and otherwise as JSON."""
    values = [text]
    with suppress(ValueError, RecursionError):
        values.append(json.loads(text))
    for kind in kinds:
        if kind in (Message, list[Message]):
            return Message("user", [text]) if kind is Message else [Message("user", [text])]
        for value in values:
            if private.is_instance_of(coerced := private.try_coerce_to_type(value, kind), kind):
                return coerced
        for value in values:
            # Pydantic also knows enums, dates, and that "yes" is true.
            with suppress(ValueError, PydanticSchemaGenerationError):
                return TypeAdapter(kind).validate_python(value)
    raise Unreadable(f"That could not be read. It has to be {' or '.join(map(_described, kinds))}.")


def _described(kind: Any) -> str:
    try:
        return f"JSON that fits the schema {json.dumps(TypeAdapter(kind).json_schema())}"
    except PydanticSchemaGenerationError:
        return f"JSON for {getattr(kind, '__name__', kind)}"
