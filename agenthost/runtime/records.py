"""Finds the host's own record of the agent's items that a client has sent back.

An item counts only after the user message that it answered, so that a real answer cannot be moved to
another question. Clients drop ids, join messages and cut long histories, and none of that matters.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import groupby
from operator import itemgetter

from django.db.models import Max, QuerySet

from agenthost.protocol.items import Item, is_from_agent, is_user_message
from agenthost.protocol.wire import encode, json_value
from agenthost.runtime import stored
from sessions_app import models
from sessions_app.scopes import Owner
from sessions_app.stores import turns

# An item without its id is looked for among this many of the agent's newest items.
SEARCHED_ITEMS = 20_000
_STOPPED_ITEMS = 200
_MOST_JOINED = 8
Rows = QuerySet[models.Item]


def find(
    owner: Owner,
    agent: str,
    items: list[Item],
    indexes: set[int],
    history: list[Item],
    view: Callable[[Item], Item],
) -> dict[int, list[Item]]:
    """The recorded items for each of `indexes` that has any. `view` is what the client saw of an item."""
    question = next((_words(item) for item in reversed(history) if is_user_message(item)), None)
    earlier = {item["id"]: item for item in history}
    found: dict[int, list[Item]] = {}
    wanted: defaultdict[object, dict[int, str | None]] = defaultdict(dict)
    for index, item in enumerate(items):
        if is_user_message(item):
            question = _words(item)
        elif index not in indexes:
            continue
        elif item["id"] in earlier and _content(view(earlier[item["id"]])) == _content(item):
            found[index] = [earlier[item["id"]]]
        elif _content(item) in ("", ("reasoning", "")):
            found[index] = []  # A client's stand-in for a turn that said nothing.
        else:
            wanted[_content(item)][index] = question

    produced = _produced(owner).filter(turn__session__agent=agent).order_by("-id")
    named = produced.filter(public_id__in=[items[index]["id"] for its in wanted.values() for index in its])
    asked = cache(partial(_question_of, owner, _last_messages(owner, named)))
    used: set[str] = set()
    for rows in (named, produced[:SEARCHED_ITEMS]):
        for turn_id, content, recorded in _candidates(owner, rows, view) if wanted else ():
            if content not in wanted or not used.isdisjoint(one["id"] for one in recorded):
                continue
            for index, question in reversed(wanted[content].items()):
                same_id = rows is not named or [one["id"] for one in recorded] == [items[index]["id"]]
                if same_id and question in (None, asked(turn_id)):
                    found[index] = recorded
                    used.update(one["id"] for one in recorded)
                    del wanted[content][index]
                    break
            if not wanted[content]:
                del wanted[content]
            if not wanted:
                break
    return found | (_begun(owner, produced, wanted, asked) if wanted else {})


def agent_behind(owner: Owner, items: list[Item]) -> str:
    """The agent that produced one of these items, going by their ids, or ""."""
    named = _produced(owner).filter(public_id__in=[item["id"] for item in items if is_from_agent(item)])
    return named.values_list("turn__session__agent", flat=True).first() or ""


def _produced(owner: Owner) -> Rows:
    return (
        turns.visible_items(owner).filter(turn__session__deleted_at=None).exclude(source=stored.Source.CLIENT)
    )


def _begun(
    owner: Owner, produced: Rows, wanted: dict[object, dict[int, str | None]], asked: Callable[[int], str]
) -> dict[int, list[Item]]:
    """A user who pressed Stop has only the start of what the agent had said by then."""
    stopped = produced.filter(turn__status=models.Turn.Status.CANCELLED)[:_STOPPED_ITEMS]
    found: dict[int, list[Item]] = {}
    for turn_id, its_rows in groupby(stopped.values_list(*turns.STORED_ITEM).iterator(20), itemgetter(0)):
        recorded = stored.decode_items(turns.opened(owner, its_rows))
        messages = [item for item in reversed(recorded) if item["type"] == "message"]
        said = "".join(map(_words, messages))
        for content, places in wanted.items():
            if isinstance(content, str) and said.startswith(content):
                found |= {index: messages for index, question in places.items() if question == asked(turn_id)}
    return found


def _candidates(
    owner: Owner, rows: Rows, view: Callable[[Item], Item]
) -> Iterator[tuple[int, object, list[Item]]]:
    """Each form in which a client may send back a turn's items. `rows` are newest first."""
    for turn_id, its_rows in groupby(rows.values_list(*turns.STORED_ITEM).iterator(200), itemgetter(0)):
        recorded = stored.decode_items(turns.opened(owner, its_rows))
        yield from ((turn_id, _content(view(item)), [item]) for item in recorded)
        said = [item for item in reversed(recorded) if item["type"] in ("message", "reasoning")]
        for start, first in enumerate(said[:_MOST_JOINED]):
            # Pydantic AI sends reasoning back as tagged text, alone or joined to what follows.
            yield from (
                (turn_id, "".join(map(_as_text, said[start:end])), said[start:end])
                for end in range(start + 1, min(len(said), _MOST_JOINED) + 1)
                if first["type"] == "reasoning" or end > start + 1
            )
        messages = [item for item in said if item["type"] == "message"]
        thoughts = [item for item in said if item["type"] == "reasoning"]
        yield turn_id, "".join(map(_words, messages)), messages
        yield turn_id, ("reasoning", "".join(map(_words, thoughts))), thoughts


def _as_text(item: Item) -> str:
    return f"<think>{_words(item)}</think>" if item["type"] == "reasoning" else _words(item)


def _content(item: Item) -> object:
    match item["type"]:
        case "message":
            return _words(item)
        case "reasoning":
            return "reasoning", _words(item)
    rest = encode([item.get(key) or None for key in ("call_id", "name", "output", "error", "consent_link")])
    return item["type"], rest, json_value(item.get("arguments", ""))


def _words(item: Item) -> str:
    parts = item["summary" if item["type"] == "reasoning" else "content"]
    return "".join(word for part in parts for word in part.get("text", part.get("refusal", "")).split())


def _last_messages(owner: Owner, rows: Rows) -> dict[int, str]:
    """For the turns of `rows` whose input ends on a user message, its words."""
    sent = turns.visible_items(owner).filter(source=stored.Source.CLIENT)
    last = (
        sent.filter(turn_id__in=rows.values("turn_id")).order_by().values("turn_id").annotate(last=Max("id"))
    )
    ends = sent.filter(id__in=last.values("last"))
    return {row.turn_id: _words(item) for row in ends if is_user_message(item := stored.item(owner, row))}


def _question_of(owner: Owner, known: dict[int, str], turn_id: int) -> str:
    """The words of the last user message that this turn had been given."""
    if turn_id in known:
        return known[turn_id]
    turn = turns.by_id(owner, turn_id)
    assert turn is not None
    sent = turns.input_items(owner, turn).filter(deleted=False, source=stored.Source.CLIENT).order_by("-id")
    decoded = (stored.item(owner, row) for row in sent.iterator(10))
    return next((_words(item) for item in decoded if is_user_message(item)), "")
