"""The tools of one turn. The approval rules are enforced here, whichever framework calls."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from agenthost.agents.outputs import ConsentRequest, ToolCall
from agenthost.agents.tool_limits import ToolLimits
from agenthost.agents.turn import Decision, Turn
from agenthost.protocol.response import Failure
from agenthost.toolboxes import interruptions
from agenthost.toolboxes.interruptions import ConsentNeeded, NotRun
from agenthost.toolboxes.results import File, Result, is_image_or_pdf

if TYPE_CHECKING:
    from agenthost.toolboxes.connection import Connection

logger = logging.getLogger(__name__)

NOT_APPROVED = "This call was not run: it needs the user's approval, which covers one call."
MAX_NAME = 64
_UNFIT_FOR_MODELS = re.compile(r"[^A-Za-z0-9_-]")
# How long a halted call waits for the cancellation that is on its way.
_CANCEL_SECONDS = 5


@dataclass(frozen=True, kw_only=True, eq=False)
class Tool:
    """A toolbox's tool, for one turn. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]
    server_label: str
    needs_approval: bool
    # True if its server marks it read-only or idempotent.
    repeatable: bool
    _run: Callable[["Tool", dict[str, Any]], Awaitable[Result]] = field(repr=False)

    async def call(self, arguments: dict[str, Any]) -> ToolCall:
        """Run the tool, and return what a plain agent yields to show it."""
        return (await self._run(self, arguments)).call

    async def reply(self, arguments: dict[str, Any]) -> str:
        """Run the tool, and return the text for a model."""
        return (await self._run(self, arguments)).text

    async def run_for_model(
        self, arguments: dict[str, Any], takes: Callable[[File], bool] = is_image_or_pdf
    ) -> Result:
        """Run the tool for a framework, which shows its model the result's `text` and `for_model` files."""
        result = await self._run(self, arguments)
        # Anthropic's API takes only text in a result that is an error.
        result.for_model = [] if result.failed else list(filter(takes, result.files))
        return result


async def tools_for(turn: Turn) -> Mapping[str, Tool]:
    """The tools of the agent's toolboxes, by name, as this turn's caller is offered them."""
    turn_tools = tools_by_turn.get(turn)
    return await turn_tools.list_tools() if turn_tools else {}


class TurnTools:
    """A turn's connections, and what has happened on them."""

    def __init__(self, turn: Turn, connections: Sequence["Connection"], stop: Callable[[], None]) -> None:
        self.tools: dict[str, Tool] = {}
        # The results that the agent has not yielded yet.
        self.unreported: list[Result] = []
        self.limits = ToolLimits(turn)
        labels = {connection.toolbox.label for connection in connections}
        self.unspent = [d for d in turn.approvals if d.approved and d.server_label in labels]
        self.consents: list[ConsentRequest] = []
        self.failure: Failure | None = None
        self.cause: Exception | None = None
        self._turn, self._connections, self._stop = turn, connections, stop
        self._listing: asyncio.Task[None] | None = None
        self._calls: set[asyncio.Task[Result | None]] = set()
        self._closed = False

    @property
    def halted(self) -> bool:
        return bool(self.consents or self.failure)

    async def list_tools(self) -> Mapping[str, Tool]:
        self._listing = self._listing or asyncio.create_task(self._list_all())
        await asyncio.shield(self._listing)
        if self.halted:
            await self._halt()
        self._turn.refuse_forcing(self.tools)
        return dict(self.tools)

    async def close(self) -> None:
        self._closed = True
        for task in [*self._calls, *filter(None, [self._listing])]:
            task.cancel()
        await asyncio.gather(*(connection.close() for connection in self._connections))

    async def _list_all(self) -> None:
        listings = await asyncio.gather(*map(self._list_one, self._connections))
        for connection, listing in zip(self._connections, listings, strict=True):
            toolbox = connection.toolbox
            for listed in listing:
                name = _free_name(listed.name, toolbox.label, self.tools, self._turn.reviewed)
                hints = listed.annotations
                self.tools[name] = Tool(
                    name=name,
                    description=listed.description or listed.title or "",
                    parameters={"properties": {}, **listed.input_schema},
                    server_label=toolbox.label,
                    needs_approval=toolbox.needs_approval(listed.name),
                    repeatable=bool(hints and (hints.read_only_hint or hints.idempotent_hint)),
                    _run=partial(self._call, connection, listed.name),
                )

    async def _list_one(self, connection: "Connection") -> list[Any]:
        label = connection.toolbox.label
        try:
            return await connection.list_tools()
        except ConsentNeeded as needed:
            self.consents += needed.requests
        except Exception as error:
            # Going on without a tool that has just been approved would use the approval up.
            if connection.toolbox.optional and all(d.server_label != label for d in self.unspent):
                logger.warning("A turn goes on without the toolbox %s", label, exc_info=error)
            else:
                self._fail(interruptions.unavailable(label, error), error)
        return []

    async def _call(
        self, connection: "Connection", name: str, tool: Tool, arguments: dict[str, Any]
    ) -> Result:
        if self._closed:
            raise RuntimeError("A tool belongs to one turn, which has ended. Call tools_for() in each turn.")
        if not isinstance(arguments, dict):
            raise TypeError(f"A tool's arguments are a dict, not a {type(arguments).__name__}.")
        if self.halted:
            await self._halt()
        wanted = (tool.server_label, tool.name, arguments)
        approval = next((d for d in self.unspent if (d.server_label, d.name, d.arguments) == wanted), None)
        if approval:
            self.unspent.remove(approval)
            arguments = approval.arguments
        elif refusal := self._refusal(tool):
            refused = ToolCall(
                tool.name, arguments, error=refusal, server_label=tool.server_label, record=False
            )
            self.unreported.append(Result(refused))
            return self.unreported[-1]
        task = asyncio.create_task(self._send(connection, name, tool, arguments, approval))
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)
        result = await task
        if result is None or self.halted:
            await self._halt()
        return result

    def _refusal(self, tool: Tool) -> str | None:
        """For a call without an approval. A reviewed tool's goes on to its action, which fails the turn."""
        if not tool.needs_approval:
            return self.limits.refusal(tool.name)
        return None if tool.name in self._turn.reviewed else NOT_APPROVED

    async def _send(
        self,
        connection: "Connection",
        name: str,
        tool: Tool,
        arguments: dict[str, Any],
        approval: Decision | None,
    ) -> Result | None:
        approval_id = approval.id if approval else None
        async with self._turn.action(
            tool.name,
            arguments,
            server_label=tool.server_label,
            approval_id=approval_id,
            repeatable=tool.repeatable,
            other_names=(name, name_for_models(name)),
        ) as action:
            try:
                text, files, failed = await connection.call(name, arguments)
            except ConsentNeeded as needed:
                self.consents += needed.requests
            except NotRun as error:
                self._fail(interruptions.unavailable(tool.server_label, error), error)
            except Exception as error:
                # Ahead of any other failure, since the client must hear that this call may have run.
                self.failure, self.cause = interruptions.call_failed(tool.server_label), error
                action.lose(error)
                return None
            else:
                call = ToolCall(
                    tool.name,
                    arguments,
                    None if failed else text,
                    error=text if failed else None,
                    server_label=tool.server_label,
                    approval_id=approval_id,
                    attachments=[file.as_part() for file in files],
                    record=False,
                )
                if failed:
                    action.fail(text)
                self.unreported.append(Result(call, files))
                self.consents += connection.consents
                return self.unreported[-1]
            action.withdraw()
            self.unspent += [approval] if approval else []
            return None

    def _fail(self, failure: Failure, cause: Exception) -> None:
        if self.failure is None:
            self.failure, self.cause = failure, cause

    async def _halt(self) -> NoReturn:
        """Have the agent cancelled. An exception would not do: frameworks hand those to the model."""
        if self._calls:  # Those under way may finish, so that their results are not lost.
            await asyncio.wait(self._calls)
        self._stop()
        await asyncio.sleep(_CANCEL_SECONDS)
        raise RuntimeError("A toolbox has ended this turn.")


tools_by_turn: dict[Turn, TurnTools] = {}


def name_for_models(name: str) -> str:
    return _UNFIT_FOR_MODELS.sub("_", name)[:MAX_NAME]


def _free_name(name: str, label: str, taken: Mapping[str, Tool], reviewed: frozenset[str]) -> str:
    """A name that models accept. When two toolboxes have the same, the later one's gets its label."""
    safe_name = name_for_models(name)
    candidates = (f"{label}{number or ''}_{safe_name}"[:MAX_NAME] for number in range(len(taken) + 1))
    # Or it would shed its reviewer whenever the toolbox before it is down.
    keeps_label = f"{label}_{safe_name}"[:MAX_NAME] in reviewed
    return next(c for c in candidates if c not in taken) if keeps_label or safe_name in taken else safe_name
