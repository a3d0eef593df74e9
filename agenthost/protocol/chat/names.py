"""The Chat Completions names of the parameters that the runtime knows by their Responses names."""

import re
from collections.abc import Sequence

from agenthost.protocol.errors import ApiError

_NAMES = {
    "input": "messages",
    "instructions": "messages",
    "previous_response_id": "messages",
    "text.format": "response_format",
    "text.verbosity": "verbosity",
    "reasoning": "reasoning_effort",
    "reasoning.effort": "reasoning_effort",
}
_ITEM = re.compile(r"input\[(\d+)\].*")


def chat_name(param: str, limit_name: str, places: Sequence[str] = ()) -> str:
    """`limit_name` is what the request calls its token limit. `places` has the parameter of each item."""
    if item := _ITEM.fullmatch(param):
        return places[int(item[1])] if int(item[1]) < len(places) else "messages"
    return limit_name if param == "max_output_tokens" else _NAMES.get(param, param)


def renamed(error: ApiError, limit_name: str, places: Sequence[str] = ()) -> ApiError:
    if not error.param or (name := chat_name(error.param, limit_name, places)) == error.param:
        return error
    if error.param == "instructions":
        return error.about(name, "A system or developer message in 'messages'")
    return error.about(name)
