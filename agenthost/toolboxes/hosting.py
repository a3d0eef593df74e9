"""Runs an agent of any kind with its toolboxes."""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import dataclass, replace
from typing import Any, Self

from agenthost.agents.adapter import Adapter, Inspection
from agenthost.agents.functions import PlainAgent
from agenthost.agents.outputs import ApprovalRequest, Output, Question, ToolCall
from agenthost.agents.reviewed import KnownTool, ToolList
from agenthost.agents.toolbox import Toolbox
from agenthost.agents.turn import Turn
from agenthost.toolboxes.connection import Connection
from agenthost.toolboxes.interruptions import Halted
from agenthost.toolboxes.tools import TurnTools, name_for_models, tools_by_turn


@dataclass(frozen=True)
class WithToolboxes(Adapter):
    """Gives each turn its tools, and ends the turn when a toolbox fails or asks for consent."""

    adapter: Adapter
    toolboxes: Sequence[Toolbox]

    async def inspect(self) -> Inspection:
        return await self.adapter.inspect()

    async def list_tools(self) -> ToolList:
        """A server lists its tools only for a caller, so these are the ones that the rules name."""
        named = [
            KnownTool(
                name_for_models(name),
                None if asks else f"Set it to True in the approval of the toolbox {box.label!r}.",
                [name],
            )
            for box in self.toolboxes
            if isinstance(box.approval, Mapping)
            for name, asks in box.approval.items()
        ]
        return ToolList([*(await self.adapter.list_tools()).tools, *named])

    def opened(self) -> AbstractAsyncContextManager[Any]:
        return self.adapter.opened()

    async def run(self, turn: Turn) -> AsyncGenerator[Output, None]:
        outputs = self.adapter.run(turn)
        cancellable = _Cancellable(outputs)
        turn_tools = tools_by_turn[turn] = TurnTools(
            turn, [Connection(box, turn) for box in self.toolboxes], cancellable.stop_agent
        )
        fault, paused = None, False
        try:
            try:
                async with aclosing(outputs):
                    async for output in cancellable:
                        paused = paused or isinstance(output, ApprovalRequest | Question)
                        if (shown := self._shown(output, turn_tools)) is not None:
                            yield shown
            except Exception as error:
                fault = error
            # A framework that fails or pauses before it reports a result may have yet to block or redact it.
            is_blocked = (
                (fault or paused) and not turn_tools.halted and not isinstance(self.adapter, PlainAgent)
            )
            for result in () if is_blocked else turn_tools.unreported:
                if result.call.approval_id:
                    is_unseen = turn_tools.halted and (await self.adapter.inspect()).filters_results
                    yield result.withheld() if is_unseen else result.call
                elif result.files and not turn_tools.halted and await self._hides_no_results():
                    yield replace(result.call, record=False)  # A workflow reports no such call.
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

    async def _hides_no_results(self) -> bool:
        return not isinstance(self.adapter, PlainAgent) and not (await self.adapter.inspect()).filters_results

    def _shown(self, output: Output, turn_tools: TurnTools) -> Output | None:
        """Frameworks take a toolbox's tools for ordinary functions, so their outputs lack the label."""
        if isinstance(output, ToolCall):
            return _reported(output, turn_tools)
        if turn_tools.halted:
            return None
        if not isinstance(output, ApprovalRequest):
            return output
        if tool := turn_tools.tools.get(output.name):
            output = replace(output, server_label=tool.server_label)
        is_ours = any(toolbox.label == output.server_label for toolbox in self.toolboxes)
        # A framework's adapter checks the limits before it pauses.
        is_unchecked = is_ours and isinstance(self.adapter, PlainAgent)
        if is_unchecked and (refusal := turn_tools.limits.refusal(output.name)):
            return ToolCall(
                output.name, output.arguments, error=refusal, server_label=output.server_label, record=False
            )
        return output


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


def _reported(report: ToolCall, turn_tools: TurnTools) -> ToolCall | None:
    if report.name not in turn_tools.tools:
        return report
    called = (report.name, report.arguments)
    if alike := [one for one in turn_tools.unreported if (one.call.name, one.call.arguments) == called]:
        result = next((one for one in alike if one.is_whole_in(report)), alike[0])
        turn_tools.unreported.remove(result)
        return replace(result.as_reported(report), record=False)
    if turn_tools.halted:  # The framework's word for a call that was cut off would use up its approval.
        return None
    return replace(report, server_label=turn_tools.tools[report.name].server_label, record=False)
