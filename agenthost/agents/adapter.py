"""What the host needs from any kind of agent."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from agenthost.agents.outputs import Output
from agenthost.agents.reviewed import ToolList
from agenthost.agents.turn import Turn

WORKFLOW_CHECKPOINTING = "workflow-checkpointing"
STORED_OUTPUT = "stored-output"
RESOURCES = "resources"


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """What can be known of an agent without running it."""

    # By the name of the readiness check: the cause and the cure. An agent with a problem is not served.
    problems: Mapping[str, str] = field(default_factory=dict)
    # The ids and edges that a pause depends on. Prompts and module names never belong here.
    shape: frozenset[str] = frozenset()
    # True when the framework cannot resume until every open approval has been decided.
    answers_together: bool = False
    # The names of the agent's own tools, as far as they are known before a run.
    tools: frozenset[str] = frozenset()
    # The names in `fields.FIELDS` that reach the agent. The host refuses the rest, or does not echo them.
    applies: frozenset[str] = frozenset()
    # False only if nothing in the agent can change or hold back a tool's result.
    filters_results: bool = True
    # False only if the agent starts nothing but tools, each inside `turn.action`.
    unseen_effects: bool = True
    # True if a message that has left `turn.history` still reaches the model from the agent's checkpoint.
    keeps_messages: bool = False

    @property
    def fingerprint(self) -> str:
        if not self.shape:
            return ""
        return hashlib.sha256(ascii(sorted(self.shape)).encode()).hexdigest()[:32]


class Adapter(ABC):
    """Runs one registered agent. Many turns use it at once."""

    async def inspect(self) -> Inspection:
        """Look at the agent without calling a model, running a provider or writing anything."""
        return Inspection()

    async def list_tools(self) -> ToolList:
        """Which tools ask for approval. Like `inspect`, but called only for an agent with reviewed tools."""
        return ToolList()

    def opened(self) -> AbstractAsyncContextManager[Any]:
        """Connect and close what the agent needs. A built agent is opened for its turn, and others once."""
        return nullcontext()

    @abstractmethod
    def run(self, turn: Turn) -> AsyncGenerator[Output, None]:
        """Run one turn. It is stopped by cancelling its task, and must leave no task behind."""
