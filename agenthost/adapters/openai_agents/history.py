"""The parts of a `RunConfig` that the SDK applies only to a run with a `Session`."""

import copy
import inspect
from typing import Any

from agents import RunConfig


async def as_a_session_gives(
    config: RunConfig, past: list[Any], new: list[Any]
) -> tuple[list[Any], list[Any]]:
    """The run's input, and the part of it that a session would add to its history."""
    limit = config.session_settings.limit if config.session_settings else None
    callback = config.session_input_callback
    if limit is None and callback is None:
        return past + new, new
    history, given = copy.deepcopy((past if limit is None else past[max(len(past) - limit, 0) :], new))
    earlier = list(history)
    combined: Any = callback(history, given) if callback else history + given
    items = await combined if inspect.isawaitable(combined) else combined

    def is_added(item: Any) -> bool:
        is_in_history = any(item is one for one in earlier) or (item in earlier and item not in given)
        return not is_in_history

    return _paired(items), [item for item in items if is_added(item)]


def _paired(items: list[Any]) -> list[Any]:
    """A cut may fall between a call and its result."""
    calls = [item["call_id"] for item in items if item.get("call_id")]
    return [item for item in items if not item.get("call_id") or calls.count(item["call_id"]) > 1]
