"""Gives each user their own part of a LangGraph cache, for graphs and subgraphs alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any

from agenthost.agents.turn import running_turn

Key = tuple[tuple[str, ...], str]


def guard(pregel: Any) -> None:
    defaults = pregel.Pregel._defaults

    @wraps(defaults)
    def with_own_cache(*arguments: Any, **keywords: Any) -> tuple[Any, ...]:
        turn, chosen = running_turn.get(None), defaults(*arguments, **keywords)
        return tuple(
            _Partition(one, turn.caller.key) if turn and isinstance(one, pregel.BaseCache) else one
            for one in chosen
        )

    pregel.Pregel._defaults = with_own_cache


@dataclass(frozen=True)
class _Partition:
    """The prefix is in the key and not the namespace, so that `clear_cache` still reaches every entry."""

    cache: Any
    prefix: str

    def get(self, keys: Sequence[Key]) -> dict[Key, Any]:
        return self._found(self.cache.get([self._own(key) for key in keys]), keys)

    async def aget(self, keys: Sequence[Key]) -> dict[Key, Any]:
        return self._found(await self.cache.aget([self._own(key) for key in keys]), keys)

    def set(self, pairs: Mapping[Key, Any]) -> None:
        self.cache.set({self._own(key): value for key, value in pairs.items()})

    async def aset(self, pairs: Mapping[Key, Any]) -> None:
        await self.cache.aset({self._own(key): value for key, value in pairs.items()})

    def _own(self, key: Key) -> Key:
        return key[0], f"{self.prefix}-{key[1]}"

    def _found(self, found: Mapping[Key, Any], keys: Sequence[Key]) -> dict[Key, Any]:
        return {key: found[self._own(key)] for key in keys if self._own(key) in found}
