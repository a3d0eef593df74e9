"""`turn.action`, which puts a tool call on record before the tool starts."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, Self

from agenthost.agents.steps import Cause, ModelCall, Step, check_cause

Ending = Literal["completed", "failed", "unknown", "withdrawn"]


class ActionLog(Protocol):
    """Starting raises unless the action is allowed and on disk. Ending never does: the tool has run."""

    keeps_steps: bool

    async def start(self, action: "Action") -> None: ...

    async def end(self, action: "Action") -> None: ...

    def start_blocking(self, action: "Action") -> None: ...

    def end_blocking(self, action: "Action") -> None: ...

    def carry_over(self, approval_id: str, name: str, arguments: dict[str, Any]) -> None: ...

    def model_call(self, model: str, instructions: str) -> ModelCall: ...


@dataclass(eq=False, repr=False)
class Action:
    """One call of a tool. Run the tool inside `async with`, or inside `with` in sync code."""

    _log: ActionLog
    name: str
    # Never stored. They tell calls of one tool apart, and match a call to its approval.
    arguments: dict[str, Any] | None
    server_label: str
    approval_id: str | None
    repeatable: bool
    other_names: Collection[str] = ()
    ending: Ending | None = None
    # The rest is the log's. `inner` is a call of the same name inside this one, which stands for both.
    cause: Cause | None = field(default=None, init=False)
    cause_id: int = field(default=0, init=False)
    step: Step | None = field(default=None, init=False)
    inner: "Action | None" = field(default=None, init=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and isinstance(self.server_label, str)):
            raise TypeError("An action's name and server_label are of type str.")
        if not (isinstance(self.arguments, dict | None) and isinstance(self.repeatable, bool)):
            raise TypeError("An action's arguments are a dict, and repeatable is True or False.")

    def complete(self) -> None:
        """Say that the tool did its work, though the block raises."""
        self.ending = "completed"

    def fail(self, error: Cause | None = None) -> None:
        """Say that the tool failed, though the block raises nothing. `error` goes into the turn's steps."""
        self._end_with("failed", error)

    def lose(self, error: Cause | None = None) -> None:
        """Say that nobody knows how the tool ended, as after a time-out."""
        self._end_with("unknown", error)

    def withdraw(self) -> None:
        """Say that the tool certainly did not run, which takes the call off the record."""
        self.ending = "withdrawn"

    async def __aenter__(self) -> Self:
        self.ending = self.inner = None
        await self._log.start(self)
        return self

    async def __aexit__(self, _: object, raised: BaseException | None, __: object) -> None:
        self._settle(raised)
        await self._log.end(self)

    def __enter__(self) -> Self:
        self.ending = self.inner = None
        self._log.start_blocking(self)
        return self

    def __exit__(self, _: object, raised: BaseException | None, __: object) -> None:
        self._settle(raised)
        self._log.end_blocking(self)

    def _settle(self, raised: BaseException | None) -> None:
        if raised is None:
            self.ending = self.ending or "completed"
        elif self.ending not in ("completed", "withdrawn"):
            # A tool that was cancelled may or may not have had its effect.
            self._end_with(self.ending or ("failed" if isinstance(raised, Exception) else "unknown"), raised)

    def _end_with(self, ending: Ending, error: Cause | None) -> None:
        check_cause(error)
        self.ending = ending
        if self.cause is None:  # The first is the tool's own, and a later one its framework's.
            self.cause = error
