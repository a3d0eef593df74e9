"""The agents that this process serves, by name and version."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Literal

from agenthost.agents.adapter import RESOURCES, WORKFLOW_CHECKPOINTING, Adapter, Inspection
from agenthost.agents.lifetimes import Opener, keep_open
from agenthost.agents.reviewed import REVIEWED_TOOLS, problem_with
from agenthost.agents.stored_conversations import inspect_with_models
from agenthost.agents.toolbox import Toolbox
from agenthost.agents.turn import Identity

logger = logging.getLogger(__name__)

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
VERSION = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,63}")
Allow = Callable[[Identity], bool | Awaitable[bool]]


class RegistrationError(ValueError):
    """An agent cannot be served as it was registered."""


@dataclass(kw_only=True, eq=False)
class Agent:
    """A registered agent and how it is hosted."""

    name: str
    adapter: Adapter
    default: bool
    resumable: bool
    history_limit: int | None
    time_limit: float | None
    allow_user_instructions: bool
    show_tool_results: bool
    allow_stored_output: bool
    tracing: bool
    # What the author's own code applies, besides the adapter.
    applies: frozenset[str] = frozenset()
    toolboxes: tuple[Toolbox, ...] = ()
    # The tools that a retry may run again, or True for all that the agent does.
    repeatable: frozenset[str] | Literal[True] = frozenset()
    # The tools whose approvals a reviewer decides, and not the user.
    reviewed: frozenset[str] = frozenset()
    version: str = "1"
    allow: Allow | None = None
    # The versions of its name that were registered before it, oldest first.
    earlier: tuple["Agent", ...] = ()
    _inspection: Inspection | None = None

    @property
    def label(self) -> str:
        """For operators. It has the version if several are served."""
        return f"{self.name} version {self.version}" if len(versions(self.name)) > 1 else self.name

    @property
    def may_hide_effects(self) -> bool:
        return self.repeatable is not True and (self._inspection is None or self._inspection.unseen_effects)

    def may_repeat(self, tool: str) -> bool:
        return self.repeatable is True or tool in self.repeatable

    async def inspection(self) -> Inspection:
        """The adapter's findings, which hold for the life of the process."""
        if self._inspection is None:
            try:
                found = await inspect_with_models(self.adapter, may_store=self.allow_stored_output)
                if self.reviewed and (fault := problem_with(self.reviewed, await self.adapter.list_tools())):
                    found = replace(found, problems={**found.problems, REVIEWED_TOOLS: fault})
                self._inspection = replace(
                    found, applies=found.applies | self.applies, tools=found.tools | self.reviewed
                )
            except Exception as error:
                logger.exception("Agent %s could not be built", self.label)
                problem = f"Building it raised {type(error).__name__}. The server's log has the traceback."
                return Inspection(problems={WORKFLOW_CHECKPOINTING: problem})
        return self._inspection

    async def opened(self, patience: float) -> Inspection:
        """Open the lifespans, and then the agent. What is not open after `patience` seconds is a problem."""
        for lifespan in lifespans:
            if problem := await keep_open(lifespan, f"The lifespan {lifespan.__name__}", lifespan, patience):
                return Inspection(problems={RESOURCES: problem})
        inspection = await self.inspection()
        if not inspection.problems and (
            problem := await keep_open(self, f"The agent {self.label}", self.adapter.opened, patience)
        ):
            return Inspection(problems={RESOURCES: problem})
        return inspection


# The version of each that was registered last.
agents: dict[str, Agent] = {}
lifespans: list[Opener] = []


def versions(name: str) -> tuple[Agent, ...]:
    """Oldest first."""
    return (*newest.earlier, newest) if (newest := agents.get(name)) else ()


def find(name: str, version: str) -> Agent | None:
    return next((found for found in versions(name) if found.version == version), None)


def every() -> list[Agent]:
    """All versions of all agents."""
    return [found for name in agents for found in versions(name)]


def default_agent() -> Agent | None:
    return next((found for found in agents.values() if found.default), None)


async def open_all(patience: float) -> dict[Agent, Inspection]:
    """Agents open side by side, so that one that is slow holds up no other."""
    found = every()
    inspections = await asyncio.gather(*(agent.opened(patience) for agent in found))
    return dict(zip(found, inspections, strict=True))
