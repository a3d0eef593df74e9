"""A LangGraph store on `turn.memory`."""

import asyncio
import json
import threading
from collections.abc import Iterable
from contextlib import aclosing
from datetime import UTC, datetime
from typing import Any

from langgraph.store.base import BaseStore, GetOp, Item, Op, PutOp, Result, SearchItem, SearchOp
from langgraph.store.memory import InMemoryStore

from agenthost.adapters import Memory

# Marks the keys, and the format, of this store's entries among the user's other memories.
PREFIX = "langgraph-1:"


class Store(BaseStore):
    """A namespace is only part of a key in the caller's own memory, so none leads to another user's."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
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
            return Item(**entry) if entry else None
        if isinstance(op, PutOp):
            await self._put(op)
            return None
        return await self._query(op)

    async def _put(self, op: PutOp) -> None:
        if op.value is None:
            await self._memory.delete(_key(op))
            return
        now = datetime.now(UTC).isoformat()
        first = {"namespace": op.namespace, "key": op.key, "created_at": now}
        entry = await self._memory.get(_key(op), first)
        await self._memory.put(
            _key(op), entry | {"value": dict(op.value), "updated_at": now}, folder=op.namespace
        )

    async def _query(self, op: Op) -> Result:
        if not isinstance(op, SearchOp):
            return _holding(_items_in(await self._memory.items())).batch([op])[0]
        found: list[SearchItem] = []
        wanted = op.offset + op.limit
        async with aclosing(self._memory.newest(op.namespace_prefix, max(wanted, 1))) as batches:
            async for entries in batches:
                items = _items_in(entries)
                matches: Any = _holding(items).batch([op._replace(offset=0, limit=len(items))])[0]
                places = {(match.namespace, match.key) for match in matches}
                found += [SearchItem(**item.dict()) for item in items if (item.namespace, item.key) in places]
                if len(found) >= wanted:
                    break
        return found[op.offset : wanted]


def _items_in(entries: list[tuple[str, Any]]) -> list[Item]:
    return [Item(**entry) for key, entry in entries if key.startswith(PREFIX)]


def _holding(items: list[Item]) -> InMemoryStore:
    """LangGraph's own store does the matching, so that filters and wildcards mean what they do there."""
    matcher = InMemoryStore()
    matcher.batch(PutOp(item.namespace, item.key, item.value) for item in items)
    return matcher


def _key(op: GetOp | PutOp) -> str:
    return PREFIX + json.dumps([*op.namespace, op.key])
