"""Runs an agent of any kind with its toolboxes."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import dataclass, replace
from typing import Any, Self

from agenthost.agents.adapter import Adapter, Inspection
from agenthost.agents.outputs import ApprovalRequest, Output, ToolCall
from agenthost.agents.toolbox import Toolbox
from agenthost.agents.turn import Turn
from agenthost.toolboxes.connection import Connection
from agenthost.toolboxes.interruptions import Halted
from agenthost.toolboxes.tools import TurnTools, tools_by_turn


@dataclass(frozen=True)
class WithToolboxes(Adapter):
    """Gives each turn its tools, and ends the turn when a toolbox fails or asks for consent."""

    adapter: Adapter
    toolboxes: Sequence[Toolbox]

    async def inspect(self) -> Inspection:
        return await self.adapter.inspect()

    def opened(self) -> AbstractAsyncContextManager[Any]:
        return self.adapter.opened()

    async def run(self, turn: Turn) -> AsyncGenerator[Output, None]:
        outputs = self.adapter.run(turn)
        cancellable = _Cancellable(outputs)
        turn_tools = tools_by_turn[turn] = TurnTools(
            turn, [Connection(box, turn.call_id) for box in self.toolboxes], cancellable.stop_agent
        )
        fault = None
        try:
            try:
                async with aclosing(outputs):
                    async for output in cancellable:
                        if isinstance(output, ToolCall) or not turn_tools.halted:
                            yield _with_label_and_result(output, turn_tools)
            except Exception as error:
                fault = error
            for result in turn_tools.unreported:
                if result.approval_id:
                    yield result
            if turn_tools.halted:
                for consent in () if turn_tools.failure else dict.fromkeys(turn_tools.consents):
                    yield consent
                raise Halted(
                    turn_tools.failure, [decision.id for decision in turn_tools.unspent]
                ) from turn_tools.cause
            if fault:
                raise fault
        finally:
            del tools_by_turn[turn]
            await turn_tools.close()


@dataclass
class _Cancellable:
    """Passes on an agent's outputs, and lets any task cancel the agent while it works on the next."""

    _outputs: AsyncGenerator[Output, None]
    _scope: asyncio.Timeout | None = None
    _stopped: bool = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Output:
        if self._stopped:
            raise StopAsyncIteration
        try:
            async with asyncio.timeout(None) as self._scope:
                return await anext(self._outputs)
        finally:
            self._scope = None

    def stop_agent(self) -> None:
        self._stopped = True
        if self._scope and not self._scope.expired():
            self._scope.reschedule(0)


def _with_label_and_result(output: Output, turn_tools: TurnTools) -> Output:
    """Frameworks take a toolbox's tools for ordinary functions. This restores the label and the result."""
    if not isinstance(output, ApprovalRequest | ToolCall) or output.name not in turn_tools.tools:
        return output
    if isinstance(output, ToolCall):
        for index, result in enumerate(turn_tools.unreported):
            if (result.name, result.arguments) == (output.name, output.arguments):
                return turn_tools.unreported.pop(index)
    return replace(output, server_label=turn_tools.tools[output.name].server_label)
