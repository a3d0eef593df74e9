"""Settles what a request's items add to a history."""

from django.db.models import Max, Sum

from agenthost.protocol.errors import ApiError, invalid
from agenthost.protocol.ids import new_id
from agenthost.protocol.items import Item, is_from_agent, pause_answered_by
from agenthost.runtime import stored
from agenthost.runtime.history import History
from sessions_app import budget
from sessions_app.conf import conf
from sessions_app.scopes import Owner
from sessions_app.stores import turns


def param_of(param: str, items: list[Item], index: int, as_sent: list[Item]) -> str:
    """Names `items[index]` by its place in the request, which the host may have split or shortened since."""
    ids = {item["id"] for item in as_sent}
    for back, item in enumerate(reversed(items[: index + 1])):
        if item["id"] in ids:
            places = [at for at, sent in enumerate(as_sent) if sent["id"] == item["id"]]
            # An item with a new id was made from the one that was sent after the last known one.
            return f"{param}[{min(places, key=lambda at: abs(at - index)) + bool(back)}]"
    return f"{param}[0]"


def resolve_references(owner: Owner, items: list[Item], param: str, *, as_sent: list[Item]) -> list[Item]:
    """Replace each `item_reference` with the caller's own item. A repeated one adds nothing."""
    wanted = list({item["id"] for item in items if item["type"] == "item_reference"})
    if not wanted:
        return items
    copies = turns.referenced_items(owner, wanted).order_by().values("public_id")
    rows = turns.visible_items(owner).filter(id__in=copies.annotate(newest=Max("id")).values("newest"))
    if (size := rows.aggregate(total=Sum("size", default=0))["total"]) > conf().max_body_bytes:
        raise invalid(param, f"refers to more than {conf().max_body_bytes} bytes of items")
    budget.need(size)
    found = {item["id"]: item for item in stored.decode_items(turns.bodies(owner, rows))}
    resolved, used = [], set()
    for index, item in enumerate(items):
        if item["type"] != "item_reference":
            resolved.append(item)
        elif item["id"] not in found:
            named = param_of(param, items, index, as_sent)
            raise ApiError(400, "item_not_found", "No such item to refer to.", param=f"{named}.id")
        elif item["id"] not in used:
            used.add(item["id"])
            resolved.append(found[item["id"]])
    return resolved


def new_to(history: History, items: list[Item], *, as_sent: list[Item]) -> list[Item]:
    """`items` without those that `history` has, and with no id twice, so that paging can name each."""
    referenced = {item["id"] for item in as_sent if item["type"] == "item_reference"}
    known = history.ids_among({item["id"] for item in items})
    taken, fresh = set(known), []
    for item in items:
        if item["id"] in known and (item["id"] in referenced or is_from_agent(item)):
            continue
        fresh.append({**item, "id": new_id("item")} if item["id"] in taken else item)
        taken.add(item["id"])
    return fresh


def check_outputs_have_calls(
    history: History, items: list[Item], param: str = "input", *, questions_too: bool = False
) -> None:
    outputs = [item for item in items if item["type"] == "function_call_output"]
    outputs = [item for item in outputs if questions_too or not pause_answered_by(item)]
    if not outputs:
        return
    earlier = history.asking(output["call_id"] for output in outputs)
    calls = {item["call_id"] for item in earlier + items if item["type"] == "function_call"}
    for output in outputs:
        if output["call_id"] not in calls:
            raise invalid(param, f"has an output for the call {output['call_id']!r}, which was never made")
