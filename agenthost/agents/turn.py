"""One request, as its agent sees it."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any

from agenthost.agents.outputs import HOST_LABEL
from agenthost.agents.stores import Checkpoints, Memory
from agenthost.protocol.items import Item, is_user_message, text_of


@dataclass(frozen=True, kw_only=True)
class Identity:
    """Who is calling. An identity provider returns one."""

    tenant: str = "default"
    user_id: str | None = None
    call_id: str | None = None
    claims: Mapping[str, Any] = field(default_factory=dict)
    # True when the end user calls directly, and so may not speak as the developer.
    direct: bool = False


@dataclass(frozen=True, kw_only=True)
class Decision:
    """An approval that this turn has claimed. No other turn will ever be given it."""

    id: str
    name: str
    arguments: dict[str, Any]
    approved: bool
    reason: str | None = None
    server_label: str = HOST_LABEL
    ref: Any = None


@dataclass(frozen=True, kw_only=True)
class Answer:
    """An answer to a `Question` that this turn has claimed. `output` is the client's text."""

    id: str
    request_id: str
    request: Any
    output: str
    ref: Any = None


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """An approval or question of this branch that another run has used up. Its tool must not run.

    `output` is the stored result, or a sentence that says that it was denied or that nobody knows.
    """

    id: str
    name: str
    arguments: dict[str, Any]
    approved: bool
    output: str
    ref: Any = None


@dataclass(kw_only=True, eq=False, repr=False)
class Turn:
    """The request, its history, and the caller's own stores."""

    _identity: Identity
    _load_history: Callable[[], list[Item]]
    # For adapters that keep a native history: the items that this turn has finished, with their ids.
    _output: Callable[[], list[Item]]
    agent: str
    response_id: str
    session_key: str
    input: list[Item]
    instructions: str | None
    tools: list[dict[str, Any]]
    options: dict[str, Any]
    state: dict[str, Any]
    checkpoints: Checkpoints
    memory: Memory
    approvals: Sequence[Decision] = ()
    answers: Sequence[Answer] = ()
    outcomes: Sequence[Outcome] = ()
    # The `ref` of each approval and question that stays open. Do not ask these again.
    waiting: Sequence[Any] = ()
    # True when a crashed background turn runs again and its latest checkpoint is its own.
    resumed: bool = False
    # True when a crash would make this turn run again from its latest checkpoint.
    resumable: bool = False

    @property
    def tenant(self) -> str:
        return self._identity.tenant

    @property
    def user_id(self) -> str | None:
        return self._identity.user_id

    @property
    def call_id(self) -> str | None:
        return self._identity.call_id

    @property
    def claims(self) -> Mapping[str, Any]:
        return MappingProxyType(self._identity.claims)

    @property
    def text(self) -> str:
        """The text of the newest user message in this request, or "" if it has none."""
        return next((text_of(item) for item in reversed(self.input) if is_user_message(item)), "")

    @cached_property
    def history(self) -> list[Item]:
        """The earlier items on this branch, oldest first."""
        return self._load_history()


running_turn: ContextVar[Turn] = ContextVar("agenthost_turn")


def current_turn() -> Turn:
    """The turn that is running, for use inside any framework's tools."""
    try:
        return running_turn.get()
    except LookupError:
        raise RuntimeError("current_turn() works only inside an agent that agenthost is running.") from None
