"""One request, as its agent sees it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any, Protocol
from uuid import UUID

from agenthost.agents.actions import Action, ActionLog
from agenthost.agents.files import file_in, replace_files
from agenthost.agents.outputs import HOST_LABEL, File
from agenthost.agents.steps import ModelCall
from agenthost.agents.stores import Checkpoints, Memory
from agenthost.protocol.items import Item, is_from_agent, is_user_message, parts_of, text_of
from agenthost.protocol.request import forced_tools


@dataclass(frozen=True, kw_only=True)
class Identity:
    """Who is calling. An identity provider returns one. An int or a UUID as an id becomes its text."""

    tenant: str = "default"
    user_id: str | None = None
    call_id: str | None = None
    claims: Mapping[str, Any] = field(default_factory=dict)
    # True when the end user calls directly, and so may not speak as the developer.
    direct: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.tenant, str):
            object.__setattr__(self, "tenant", _id_as_text(self.tenant, "A tenant"))
        if not (self.user_id is None or isinstance(self.user_id, str)):
            object.__setattr__(self, "user_id", _id_as_text(self.user_id, "A user id"))


def _id_as_text(value: object, what: str) -> str:
    """Only for primary keys. Any other object's text, such as an account's name, may change or be shared."""
    if isinstance(value, bool) or not isinstance(value, int | UUID):
        raise TypeError(f"{what} must be a str, an int or a UUID, and is of type {type(value).__name__}.")
    return str(value)


@dataclass(frozen=True, kw_only=True)
class Caller:
    """What adapters need to know of the caller."""

    # Differs by tenant, user and agent, and changes whenever the user deletes something.
    key: str
    # True if the caller may speak only as the user, and so may not force one of the agent's tools.
    restricted: bool
    sees_results: bool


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


class TurnOutput(Protocol):
    def items(self) -> list[Item]: ...

    def send_file(self, file: File) -> None: ...


@dataclass(kw_only=True, eq=False, repr=False)
class Turn:
    """The request, its history, and the caller's own stores."""

    _identity: Identity
    _load_history: Callable[[], list[Item]]
    _output: TurnOutput
    _actions: ActionLog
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
    # The rest is for adapters.
    caller: Caller
    # The agent's `allow_stored_output` and `tracing`.
    may_store: bool
    may_trace: bool
    # The tools that only a reviewer can approve.
    reviewed: frozenset[str] = frozenset()
    missed_count: int = 0
    # What an adapter must know if a deletion takes this turn's checkpoint: ids and names, never content.
    notes: dict[str, Any] = field(default_factory=dict)
    # After a deletion, the notes of the turns whose checkpoints it took, oldest first. Otherwise None.
    missed_notes: Sequence[Mapping[str, Any]] | None = None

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

    @property
    def missed(self) -> list[Item]:
        """The end of `history` that `state` and `checkpoints` lack, since a deletion has set them back."""
        return self.history[-self.missed_count :] if self.missed_count else []

    @property
    def output(self) -> list[Item]:
        """The items that this turn has finished so far, with their ids."""
        return self._output.items()

    @property
    def files(self) -> list[File]:
        """The images and files that the user has sent with this request, by id or as data."""
        parts = (part for item in self.input if not is_from_agent(item) for part in parts_of(item))
        return [file for part in parts if (file := file_in(part))]

    def send_files(self, result: Any) -> Any:
        """Send the user each `File` in a tool's result. Returns the result with a short text for each."""
        return replace_files(result, self._send_file)

    def _send_file(self, file: File) -> str:
        self._output.send_file(file)
        return (
            f"The file {file.name[:255]!r} ({len(file.data)} bytes) is attached to your reply for the user."
        )

    @property
    def keeps_steps(self) -> bool:
        """False with `store: false`, or if the tenant records none. `model_call` then does nothing."""
        return self._actions.keeps_steps

    def action(
        self,
        name: str,
        arguments: dict[str, Any] | None = None,
        *,
        server_label: str = HOST_LABEL,
        approval_id: str | None = None,
        repeatable: bool = False,
        other_names: Collection[str] = (),
    ) -> Action:
        """A block to run a tool in. Entering it puts the call on record, or raises."""
        return Action(self._actions, name, arguments, server_label, approval_id, repeatable, other_names)

    def model_call(self, model: str, *, instructions: str | None = None) -> ModelCall:
        """Begin a step for a call of a model. Make the call inside `with`, or call `end` after it."""
        if not (isinstance(model, str) and isinstance(instructions, str | None)):
            raise TypeError("A model call's model and instructions are of type str.")
        return self._actions.model_call(model, instructions or "")

    def carry_over(self, approval_id: str, name: str, arguments: dict[str, Any]) -> None:
        """Say that this turn uses an approval which an earlier one claimed and left in its checkpoint."""
        self._actions.carry_over(approval_id, name, arguments)

    def refuse_forcing(self, own_tools: Iterable[str]) -> None:
        """Raise if a restricted caller forces one of these tools, which `Inspection.tools` could not list."""
        if self.caller.restricted and (
            forced := set(own_tools).intersection(forced_tools(self.options) or ())
        ):
            raise PermissionError(
                f"A direct caller's tool_choice names the agent's own tool {min(forced)!r}."
            )


def denial(reason: str | None) -> str:
    """The text that a model gets in place of a denied tool's result."""
    return f"The user denied this call. {reason or ''}".strip()


running_turn: ContextVar[Turn] = ContextVar("agenthost_turn")


def current_turn() -> Turn:
    """The turn that is running, for use inside any framework's tools."""
    try:
        return running_turn.get()
    except LookupError:
        raise RuntimeError("current_turn() works only inside an agent that agenthost is running.") from None
