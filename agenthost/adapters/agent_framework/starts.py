"""The message with which a workflow starts, in the richest form that its start executor takes."""

from enum import Enum, auto
from typing import Any

from agent_framework import AgentExecutorRequest, Message, Workflow, WorkflowExecutor, WorkflowMessage

from agenthost.adapters import INPUTS
from agenthost.adapters.agent_framework import orchestrations, requests


class Form(Enum):
    MESSAGES = auto()
    REQUEST = auto()
    # One message, for a workflow that remembers nothing of the one before.
    TASK = auto()
    MESSAGE = auto()
    TEXT = auto()
    JSON = auto()


def form_of(workflow: Workflow) -> Form:
    start = workflow.get_start_executor()
    if isinstance(start, WorkflowExecutor):
        return form_of(start.workflow)
    if orchestrations.is_magentic(workflow):
        return Form.TASK
    one = Message("user", [""])
    samples = {
        Form.MESSAGES: [one],
        Form.REQUEST: AgentExecutorRequest([one]),
        Form.MESSAGE: one,
        Form.TEXT: "",
    }
    fitting = (form for form, data in samples.items() if start.can_handle(WorkflowMessage(data, "")))
    return next(fitting, Form.JSON)


def inputs_taken(workflow: Workflow) -> frozenset[str]:
    narrow = {Form.TEXT: frozenset({"system_messages", "earlier_messages"}), Form.JSON: frozenset[str]()}
    return narrow.get(form_of(workflow), INPUTS)


def first_message(workflow: Workflow, messages: list[Message]) -> Any:
    newest = next((message for message in reversed(messages) if message.role == "user"), messages[-1])
    match form_of(workflow):
        case Form.MESSAGES:
            return messages
        case Form.REQUEST:
            return AgentExecutorRequest(messages)
        case Form.TASK | Form.MESSAGE:
            return _joined(messages, newest)
        case Form.TEXT:
            return _joined(messages, newest).text
    return requests.read(newest.text, workflow.input_types)


def _joined(messages: list[Message], newest: Message) -> Message:
    """Earlier messages go through the start executor too, so that its checks and filters see them."""
    if len(messages) == 1:
        return newest
    lines = [f"{one.role}: {text}" for one in messages if one is not newest and (text := _text_of(one))]
    earlier = ["The conversation so far:", *lines, "", "The new message:"] if lines else []
    contents = [part for one in messages for content in one.contents for part in content.items or [content]]
    files = [content for content in contents if content.type in ("data", "uri", "hosted_file")]
    return Message("user", ["\n".join([*earlier, newest.text]), *files])


def _text_of(message: Message) -> str:
    return message.text or " ".join(str(content.result) for content in message.contents if content.result)
