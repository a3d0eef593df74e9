"""A LangGraph store on `turn.memory`."""

import asyncio
import json
import threading
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from langgraph.store.base import BaseStore, GetOp, Item, Op, PutOp, Result, SearchItem, SearchOp
from langgraph.store.memory import InMemoryStore

from agenthost.agents.stores import Memory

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
        await self._memory.put(_key(op), entry | {"value": dict(op.value), "updated_at": now})

    async def _query(self, op: Op) -> Result:
        """LangGraph's own store does the matching, so that filters and wildcards mean what they do there."""
        entries = [entry for key, entry in await self._memory.items() if key.startswith(PREFIX)]
        items = [Item(**entry) for entry in sorted(entries, key=lambda e: e["updated_at"], reverse=True)]
        matcher = InMemoryStore()
        matcher.batch(PutOp(item.namespace, item.key, item.value) for item in items)
        if not isinstance(op, SearchOp):
            return matcher.batch([op])[0]
        matches: Any = matcher.batch([op._replace(offset=0, limit=len(items))])[0]
        places = {(match.namespace, match.key) for match in matches}
        found = [SearchItem(**item.dict()) for item in items if (item.namespace, item.key) in places]
        return found[op.offset : op.offset + op.limit]


def _key(op: GetOp | PutOp) -> str:
    return PREFIX + json.dumps([*op.namespace, op.key])
