"""Trims a history, and keeps each tool call with its result."""

from collections.abc import Sequence

from agenthost.protocol.items import Item, answered_id, asked_id


def newest(items: list[Item], limit: int, upcoming: Sequence[Item] = ()) -> list[Item]:
    """The last `limit` items, less any result whose call was cut off.

    A call that `upcoming` answers is kept even beyond the limit.
    """
    cut = max(len(items) - limit, 0)
    needed = {answered_id(item) for item in upcoming} - {None}
    dropped = {asked_id(item) for item in items[:cut]} - needed - {None}
    rescued = [item for item in items[:cut] if asked_id(item) in needed]
    return rescued + [item for item in items[cut:] if answered_id(item) not in dropped]
