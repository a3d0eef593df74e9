"""The agents that this process serves, by name."""

import logging
import re
from dataclasses import dataclass

from agenthost.agents.adapter import WORKFLOW_CHECKPOINTING, Adapter, Inspection
from agenthost.agents.lifetimes import Opener, keep_open
from agenthost.agents.stored_conversations import inspect_with_models
from agenthost.agents.toolbox import Toolbox

logger = logging.getLogger(__name__)

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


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
    toolboxes: tuple[Toolbox, ...] = ()
    _inspection: Inspection | None = None

    async def inspection(self) -> Inspection:
        """The adapter's findings, which hold for the life of the process."""
        if self._inspection is None:
            try:
                self._inspection = await inspect_with_models(self.adapter, may_store=self.allow_stored_output)
            except Exception as error:
                logger.exception("Agent %s could not be built", self.name)
                problem = f"Building it raised {type(error).__name__}. The server's log has the traceback."
                return Inspection(problems={WORKFLOW_CHECKPOINTING: problem})
        return self._inspection

    async def opened(self) -> Inspection:
        """Open the lifespans and then the agent, unless they are open. A failure is one more problem."""
        try:
            for lifespan in lifespans:
                await keep_open(lifespan, lifespan)
            inspection = await self.inspection()
            if not inspection.problems:
                await keep_open(self, self.adapter.opened)
        except Exception as error:
            logger.exception("Agent %s could not be opened", self.name)
            problem = f"Opening it raised {type(error).__name__}. The server's log has the traceback."
            return Inspection(problems={WORKFLOW_CHECKPOINTING: problem})
        return inspection


agents: dict[str, Agent] = {}
lifespans: list[Opener] = []


def default_agent() -> Agent | None:
    return next((found for found in agents.values() if found.default), None)
