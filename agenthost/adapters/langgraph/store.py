"""A LangGraph store on `turn.memory`."""

import asyncio
import base64
import json
import math
import operator
import threading
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from datetime import UTC, datetime
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.store.base import (
    BaseStore,
    GetOp,
    IndexConfig,
    Item,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    ensure_embeddings,
    get_text_at_path,
)
from langgraph.store.memory import InMemoryStore

from agenthost.adapters import Memory, json_text

# Marks the keys, and the format, of this store's entries among the user's other memories.
PREFIX = "langgraph-1:"
Entry = dict[str, Any]
Vector = list[float]


class Store(BaseStore):
    """A namespace is only part of a key in the caller's own memory, so none leads to another user's."""

    def __init__(self, memory: Memory, serde: SerializerProtocol, index: IndexConfig | None) -> None:
        self._memory, self._serde, self._index = memory, serde, index
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        if threading.get_ident() == self._loop_thread:
            raise RuntimeError("In an async node, await the store's async methods: aget, aput, asearch.")
        return asyncio.run_coroutine_threadsafe(self.abatch(ops), self._loop).result()

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return [await self._apply(op) for op in ops]

    async def _apply(self, op: Op) -> Result:
        if isinstance(op, GetOp):
            entry = await self._memory.get(_key(op))
            return self._item(entry) if entry else None
        if isinstance(op, PutOp):
            await self._put(op)
            return None
        if isinstance(op, SearchOp):
            return await (self._nearest(op) if op.query else self._newest(op))
        return _holding(map(self._item, _own(await self._memory.items()))).batch([op])[0]

    async def _put(self, op: PutOp) -> None:
        if op.value is None:
            await self._memory.delete(_key(op))
            return
        now, value = datetime.now(UTC).isoformat(), dict(op.value)
        entry = {"namespace": op.namespace, "key": op.key, **self._encoded(value), "updated_at": now}
        if self._index:
            entry["vectors"] = [] if op.index is False else await self._embed(value, op.index)
        entry["created_at"] = (await self._memory.get(_key(op), {})).get("created_at", now)
        await self._memory.put(_key(op), entry, folder=op.namespace)

    def _encoded(self, value: dict[str, Any]) -> Entry:
        """What JSON would change is also kept as a checkpoint would keep it. Exports show the JSON."""
        try:
            readable = json.loads(json_text(value))
            if _is_json(value):
                return {"value": value}
            encoding, data = self._serde.dumps_typed(value)
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"The store takes JSON, and the types that a checkpoint may hold. {error}"
            ) from error
        return {"value": readable, "typed": [encoding, base64.b64encode(data).decode()]}

    def _item(self, entry: Entry) -> Item:
        fields = {key: entry[key] for key in ("namespace", "key", "value", "created_at", "updated_at")}
        if typed := entry.get("typed"):
            fields["value"] = self._serde.loads_typed((typed[0], base64.b64decode(typed[1])))
        return Item(**fields)

    async def _matches(self, op: SearchOp) -> AsyncGenerator[tuple[Item, Entry], None]:
        async with aclosing(
            self._memory.newest(op.namespace_prefix, max(op.offset + op.limit, 1))
        ) as batches:
            async for batch in batches:
                pairs = [(self._item(entry), entry) for entry in _own(batch)]
                everything = op._replace(offset=0, limit=len(pairs), query=None)
                matches: Any = _holding(item for item, _ in pairs).batch([everything])[0]
                places = {(match.namespace, match.key) for match in matches}
                for item, entry in pairs:
                    if (item.namespace, item.key) in places:
                        yield item, entry

    async def _newest(self, op: SearchOp) -> list[SearchItem]:
        found: list[SearchItem] = []
        async with aclosing(self._matches(op)) as matches:
            async for item, _ in matches:
                found.append(SearchItem(**item.dict()))
                if len(found) >= op.offset + op.limit:
                    break
        return found[op.offset : op.offset + op.limit]

    async def _nearest(self, op: SearchOp) -> list[SearchItem]:
        if not self._index:
            raise ValueError(
                "The store cannot search by a query without an index. "
                'Register the graph with index={"embed": embeddings}, or leave out query=.'
            )
        wanted, found = await ensure_embeddings(self._index["embed"]).aembed_query(op.query or ""), []
        async with aclosing(self._matches(op)) as matches:
            async for item, entry in matches:
                vectors = entry.get("vectors")
                # It was stored without an index, or under other embeddings.
                if vectors is None or any(len(vector) != len(wanted) for vector in vectors):
                    vectors = await self._embed(item.value, None)
                score = max((_cosine(wanted, vector) for vector in vectors), default=None)
                found.append(SearchItem(**item.dict(), score=score))
        found.sort(key=lambda item: math.inf if item.score is None else -item.score)
        return found[op.offset : op.offset + op.limit]

    async def _embed(self, value: dict[str, Any], fields: list[str] | None) -> list[Vector]:
        assert self._index
        paths, readable = fields or self._index.get("fields") or ["$"], json.loads(json_text(value))
        texts = [text for path in paths for text in get_text_at_path(readable, path)]
        vectors = await ensure_embeddings(self._index["embed"]).aembed_documents(texts) if texts else []
        return [list(map(float, vector)) for vector in vectors]


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(isinstance(key, str) and _is_json(member) for key, member in value.items())
    if type(value) in (list, tuple):
        return all(map(_is_json, value))
    return value is None or type(value) in (str, int, float, bool)


def _cosine(one: Vector, other: Vector) -> float:
    lengths = math.hypot(*one) * math.hypot(*other)
    return float(sum(map(operator.mul, one, other)) / lengths) if lengths else 0.0


def _own(entries: list[tuple[str, Any]]) -> list[Entry]:
    return [entry for key, entry in entries if key.startswith(PREFIX)]


def _holding(items: Iterable[Item]) -> InMemoryStore:
    """LangGraph's own store does the matching, so that filters and wildcards mean what they do there."""
    matcher = InMemoryStore()
    matcher.batch(PutOp(item.namespace, item.key, item.value) for item in items)
    return matcher


def _key(op: GetOp | PutOp) -> str:
    return PREFIX + json.dumps([*op.namespace, op.key])
