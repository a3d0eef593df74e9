"""Runs an agent of any kind with its toolboxes."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Self

from agenthost.agents.adapter import Adapter, Inspection
from agenthost.agents.outputs import ApprovalRequest, Output, ToolCall
from agenthost.agents.toolbox import Toolbox
from agenthost.agents.turn import Turn
from agenthost.toolboxes.connection import Connection
from agenthost.toolboxes.interruptions import Halted
from agenthost.toolboxes.tools import Kit, open_kits


@dataclass(frozen=True)
class WithToolboxes(Adapter):
    """Lends each turn its tools, and ends the turn when a toolbox fails or asks for consent."""

    adapter: Adapter
    toolboxes: Sequence[Toolbox]

    async def inspect(self) -> Inspection:
        return await self.adapter.inspect()

    async def run(self, turn: Turn) -> AsyncGenerator[Output, None]:
        outputs = self.adapter.run(turn)
        brake = _Brake(outputs)
        kit = open_kits[turn] = Kit(
            turn, [Connection(box, turn.call_id) for box in self.toolboxes], brake.pull
        )
        fault = None
        try:
            try:
                async with aclosing(outputs):
                    async for output in brake:
                        if isinstance(output, ToolCall) or not kit.halted:
                            yield _as_recorded(output, kit)
            except Exception as error:
                fault = error
            for result in kit.unshown:
                if result.approval_id:
                    yield result
            if kit.halted:
                for consent in () if kit.failure else dict.fromkeys(kit.consents):
                    yield consent
                raise Halted(kit.failure, [decision.id for decision in kit.unspent]) from kit.cause
            if fault:
                raise fault
        finally:
            del open_kits[turn]
            await kit.close()


@dataclass
class _Brake:
    """Passes on an agent's outputs, and lets any task cancel the agent while it works on the next."""

    _outputs: AsyncGenerator[Output, None]
    _scope: asyncio.Timeout | None = None
    _pulled: bool = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Output:
        if self._pulled:
            raise StopAsyncIteration
        try:
            async with asyncio.timeout(None) as self._scope:
                return await anext(self._outputs)
        finally:
            self._scope = None

    def pull(self) -> None:
        self._pulled = True
        if self._scope and not self._scope.expired():
            self._scope.reschedule(0)


def _as_recorded(output: Output, kit: Kit) -> Output:
    """Frameworks take a toolbox's tools for ordinary functions. This restores the label and the result."""
    if not isinstance(output, ApprovalRequest | ToolCall) or output.name not in kit.tools:
        return output
    if isinstance(output, ToolCall):
        for index, result in enumerate(kit.unshown):
            if (result.name, result.arguments) == (output.name, output.arguments):
                return kit.unshown.pop(index)
    return replace(output, server_label=kit.tools[output.name].server_label)
