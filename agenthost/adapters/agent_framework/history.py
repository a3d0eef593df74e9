"""The framework's own messages, which are in the session during a run and in the transcript otherwise."""

import copy
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import msgspec
from agent_framework import EXCLUDED_KEY, Content, Message

from agenthost.adapters import Exchange, Step, denial
from agenthost.adapters.agent_framework import private
from agenthost.adapters.agent_framework.messages import messages_of

_APPROVALS = ("function_approval_request", "function_approval_response")
_NO_PROPERTIES: dict[str, Any] = {"additional_properties": {}}
_PLAIN_KEYS = {"type", "author_name", "message_id", "additional_properties"}


def dump(messages: Iterable[Message]) -> list[dict[str, Any]]:
    # A citation holds an object of the service's SDK, which no later request needs.
    dumped: list[dict[str, Any]] = json.loads(
        json.dumps([message.to_dict() for message in messages], default=lambda _: None)
    )
    return dumped


def load(dumped: Iterable[dict[str, Any]]) -> list[Message]:
    """A run may change its messages in place, so they share nothing with `dumped`."""
    return [_only_text(one) or Message.from_dict(json.loads(json.dumps(one))) for one in dumped]


def _only_text(dumped: dict[str, Any]) -> Message | None:
    """Most of a history is such messages, for which `from_dict` takes nearly twice as long."""
    match dumped:
        case {"contents": [{"type": "text", "text": str(text), **more}], "role": role, **about} if (
            more == _NO_PROPERTIES and about.keys() <= _PLAIN_KEYS and not about.get("additional_properties")
        ):
            author, message_id = about.get("author_name"), about.get("message_id")
            return Message(role, [Content("text", text=text)], author_name=author, message_id=message_id)
    return None


class Past:
    """The messages that a run starts from. Few runs change them, and dumping one costs more than checking."""

    def __init__(self, dumped: list[dict[str, Any]]) -> None:
        self._dumped, self.messages = dumped, load(dumped)
        self._checksum = _checksum(self.messages)

    def dump(self, messages: list[Message]) -> list[dict[str, Any]]:
        """As `dump`, for the whole history after the run."""
        count = len(self._dumped)
        if self._checksum is not None and self._checksum == _checksum(messages[:count]):
            return self._dumped + dump(messages[count:])
        return dump(messages)


def _checksum(messages: list[Message]) -> int | None:
    """Of every value in them, however deep. None if one of those is not plain data."""
    try:
        return hash(msgspec.msgpack.encode(messages, enc_hook=_values_of))
    except (TypeError, ValueError, OverflowError, RecursionError):
        return None


def _values_of(part: object) -> list[Any]:
    if type(part) not in (Message, Content):
        raise TypeError
    return list(vars(part).values())


def convert(steps: list[Step]) -> list[dict[str, Any]]:
    return dump(messages_of(map(_in_the_frameworks_words, steps)))


def _in_the_frameworks_words(step: Step) -> Step:
    if isinstance(step, Exchange) and step.result == denial(None):
        return replace(step, result=private.REJECTED)
    return step


def contents_of(messages: Iterable[Message]) -> Iterator[Content]:
    return (content for message in messages for content in message.contents)


def words_in(messages: Iterable[Message]) -> set[str]:
    """What a filter could take out."""
    said = [one for message in messages for one in message.contents if one.type != "text_reasoning"]
    values = [value for content in said for value in (content.text, content.uri, content.result)]
    return {value for value in values if isinstance(value, str) and value.strip()}


def is_local_call(content: Content) -> bool:
    return content.type == "function_call" and not content.hosted and not content.informational_only


def open_calls(messages: Iterable[Message]) -> list[Content]:
    calls: defaultdict[str | None, list[Content]] = defaultdict(list)
    in_order = []
    for content in contents_of(messages):
        if is_local_call(content):
            calls[content.call_id].append(content)
            in_order.append(content)
        elif content.type == "function_result" and calls[content.call_id]:
            calls[content.call_id].pop(0)
    unanswered = {id(call) for its in calls.values() for call in its}
    return [call for call in in_order if id(call) in unanswered]


def without(messages: Iterable[Message], contents: Iterable[Content]) -> list[Message]:
    """Also leaves out the replies that then say nothing, which model services refuse."""
    unwanted, kept = set(map(id, contents)), list[Message]()
    for message in reversed(list(messages)):
        rest = [content for content in message.contents if id(content) not in unwanted]
        leads_on = bool(kept) and kept[-1].role == "assistant"
        if rest and (message.role != "assistant" or not all(_is_idle(one, leads_on) for one in rest)):
            kept.append(_holding(message, rest))
    return kept[::-1]


def _is_idle(content: Content, leads_on: bool) -> bool:
    if content.type == "text_reasoning":
        return not leads_on
    return content.type == "text" and not (content.text or "").strip()


def _holding(message: Message, contents: list[Content]) -> Message:
    if len(contents) == len(message.contents):
        return message
    message = copy.copy(message)
    message.contents = contents
    return message


def results_after_calls(messages: Iterable[Message]) -> list[Message]:
    """When a run resumes, the framework puts its providers' messages between a call and its result."""
    ordered: list[Message] = []
    place = 0
    for message in messages:
        if message.role == "tool" and place:
            ordered.insert(place, message)
            place += 1
        else:
            ordered.append(message)
            place = len(ordered) if any(map(is_local_call, message.contents)) else place
    return ordered


def tidied(messages: Sequence[Message], spare_results: Iterable[Content] = ()) -> list[Message]:
    """Puts each result right after its call, and leaves out approvals, which the host records.

    A spare result answers a call that is still open, as when middleware has ended the run.
    """
    remote = {
        one.call_id for one in contents_of(messages) if one.type == "function_call" and not is_local_call(one)
    }
    waiting: defaultdict[str | None, list[Content]] = defaultdict(list)
    results: dict[int, tuple[Content, Message | None]] = {}
    taken_out = []
    for message in messages:
        for content in message.contents:
            if is_local_call(content):
                waiting[content.call_id].append(content)
            elif content.type in _APPROVALS:
                taken_out.append(content)
            elif content.type == "function_result" and waiting[content.call_id]:
                results[id(waiting[content.call_id].pop(0))] = content, message
                taken_out.append(content)
            elif (
                content.type == "function_result" and message.role == "tool" and content.call_id not in remote
            ):
                taken_out.append(content)
    for result in reversed(list(spare_results)):
        if waiting[result.call_id]:
            results[id(waiting[result.call_id].pop())] = result, None

    # A reply may be several messages, and its results follow the last of them that has a call.
    tidy: list[Message] = []
    due: list[tuple[Content, Message | None]] = []
    place = 0
    for message in [*messages, Message("user")]:
        if due and message.role != "assistant":
            tidy.insert(place, _tool_message(due, tidy[place - 1]))
            due = []
        tidy.append(message)
        if calls := list(filter(is_local_call, message.contents)):
            due += [(copy.copy(results[id(c)][0]), results[id(c)][1]) for c in calls if id(c) in results]
            place = len(tidy)
    return without(tidy, taken_out)


def _tool_message(results: list[tuple[Content, Message | None]], call: Message) -> Message:
    contents, source = [result for result, _ in results], results[0][1]
    if source and source.role == "tool" and all(its is source for _, its in results):
        message = copy.copy(source)
        message.contents = contents
        return message
    # Compaction must leave out a call and its results together.
    excluded = {EXCLUDED_KEY: True} if call.additional_properties.get(EXCLUDED_KEY) else None
    return Message("tool", contents, additional_properties=excluded)
