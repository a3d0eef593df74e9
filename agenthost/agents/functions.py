"""Adapters for plain functions: those that are an agent, and those that build one."""

import contextvars
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from asgiref.sync import sync_to_async

from agenthost.agents.adapter import WORKFLOW_CHECKPOINTING, Adapter, Inspection
from agenthost.agents.fields import FIELDS
from agenthost.agents.outputs import Output
from agenthost.agents.reviewed import ToolList
from agenthost.agents.stored_conversations import inspect_with_models
from agenthost.agents.turn import Turn

_END: Any = object()


@dataclass(frozen=True)
class PlainAgent(Adapter):
    """A function of one `Turn` that yields outputs or returns one. A sync one gets a thread."""

    function: Callable[[Turn], Any]

    async def inspect(self) -> Inspection:
        return Inspection(applies=FIELDS, filters_results=False)  # It is given the whole request.

    def run(self, turn: Turn) -> AsyncGenerator[Output, None]:
        if inspect.isasyncgenfunction(self.function):
            outputs: AsyncGenerator[Output, None] = self.function(turn)
            return outputs
        return self._run_and_iterate(turn)

    async def _run_and_iterate(self, turn: Turn) -> AsyncGenerator[Any, None]:
        if inspect.iscoroutinefunction(self.function):
            result = await self.function(turn)
        else:
            result = await sync_to_async(lambda: self.function(turn))()
        if inspect.isawaitable(result):
            result = await result
        if inspect.isasyncgen(result):
            async with aclosing(result):
                async for output in result:
                    yield output
        elif inspect.isgenerator(result):
            async with aclosing(_on_a_thread(result)) as outputs:
                async for output in outputs:
                    yield output
        elif result is not None:
            yield result


async def _on_a_thread(generator: Generator[Any, Any, Any]) -> AsyncGenerator[Any, None]:
    """Every step runs in one context, since a `ContextVar` can be reset only where it was set."""
    context = contextvars.copy_context()
    while (output := await sync_to_async(lambda: context.run(next, generator, _END))()) is not _END:
        try:
            yield output
        except GeneratorExit:
            await sync_to_async(lambda: context.run(generator.close))()
            raise


@dataclass(frozen=True)
class Factory(Adapter):
    """A function without arguments that builds a new agent for each turn."""

    build: Callable[[], Any]
    adapt: Callable[[Any], Adapter]
    may_store: bool

    async def _adapter(self) -> Adapter:
        built = self.build()
        return self.adapt(await built if inspect.isawaitable(built) else built)

    async def inspect(self) -> Inspection:
        first = await inspect_with_models(await self._adapter(), may_store=self.may_store)
        second = await (await self._adapter()).inspect()
        if unstable := sorted(first.shape - second.shape):
            problem = f"{unstable[0]} changes with each build, so no pause could resume. Give it a fixed id."
            return replace(first, problems={WORKFLOW_CHECKPOINTING: problem, **first.problems})
        return first

    async def list_tools(self) -> ToolList:
        return await (await self._adapter()).list_tools()

    async def run(self, turn: Turn) -> AsyncGenerator[Output, None]:
        adapter = await self._adapter()
        async with adapter.opened(), aclosing(adapter.run(turn)) as outputs:
            async for output in outputs:
                yield output
