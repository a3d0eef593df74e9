"""What an agent may yield, besides a `str`, which is a piece of its reply."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal
from urllib.parse import urlsplit

from agenthost.agents.media_types import media_type_of

HOST_LABEL = "agenthost"


@dataclass(frozen=True)
class Reasoning:
    """A piece of a reasoning summary."""

    text: str


@dataclass(frozen=True)
class Commentary:
    """A piece of a message that is not the answer, such as a draft."""

    text: str


@dataclass(frozen=True)
class Citation:
    """A source for the latest message's text since the citation before, or from `start` up to `end`."""

    url: str
    title: str = ""
    _: KW_ONLY
    start: int | None = None
    end: int | None = None

    def __post_init__(self) -> None:
        places_fit = all(isinstance(place, int | None) for place in (self.start, self.end))
        if not (isinstance(self.url, str) and isinstance(self.title, str) and places_fit):
            raise TypeError("Citation takes a url and a title (str), and a start and an end (int).")


@dataclass(frozen=True)
class File:
    """A file for the user. Its content or name gives a missing type. The host sets `id`, in a `Reply`."""

    name: str
    data: bytes = field(repr=False)
    media_type: str = ""
    _: KW_ONLY
    id: str | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        has_texts = isinstance(self.name, str) and isinstance(self.media_type, str)
        if not (has_texts and isinstance(self.data, bytes | bytearray | memoryview)):
            raise TypeError("File takes a name (str), data (bytes) and a media type (str).")
        object.__setattr__(self, "data", bytes(self.data))
        if not self.media_type:
            object.__setattr__(self, "media_type", media_type_of(self.name, self.data))


@dataclass(frozen=True)
class Replacement:
    """New text for this turn's latest message, or for the one with `item_id`. Its citations of URLs go."""

    text: str
    _: KW_ONLY
    item_id: str | None = None


@dataclass(frozen=True)
class Progress:
    """Any JSON value, for a client that follows the stream. It is no part of the response."""

    data: Any


@dataclass(frozen=True)
class MessageBreak:
    """Ends the current message, so that the next text starts another."""


@dataclass(frozen=True)
class _Call:
    name: str
    arguments: dict[str, Any]

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not isinstance(self.arguments, dict):
            raise TypeError(f"{type(self).__name__} takes a name (str) and arguments (dict).")


@dataclass(frozen=True)
class FunctionCall(_Call):
    """A function for the client to run. Its output arrives in a later turn's input."""

    _: KW_ONLY
    call_id: str | None = None


@dataclass(frozen=True)
class ApprovalRequest(_Call):
    """Asks the user before a tool runs. The decision arrives in a later turn's `approvals`.

    `ref` is any JSON value that should come back with the decision. The client never sees it.
    """

    _: KW_ONLY
    server_label: str = HOST_LABEL
    description: str | None = None
    ref: Any = None


@dataclass(frozen=True)
class ToolCall(_Call):
    """A tool that ran on the server.

    The result of an approved tool is stored at once. It is matched to its approval by `approval_id`,
    or else by name and arguments. `attachments` are the result's `input_image` and `input_file` parts.
    `record=False` keeps it out of the action record, for a call that did not run.
    """

    output: Any = None
    _: KW_ONLY
    error: str | None = None
    server_label: str = HOST_LABEL
    approval_id: str | None = None
    attachments: Sequence[dict[str, Any]] = ()
    record: bool = True


@dataclass(frozen=True)
class Question:
    """Pauses for an answer, which arrives once, in a later turn's `answers`."""

    request: Any
    _: KW_ONLY
    request_id: str | None = None
    ref: Any = None


@dataclass(frozen=True)
class Usage:
    """Tokens used. Several of these in one turn add up."""

    input_tokens: int = 0
    output_tokens: int = 0
    _: KW_ONLY
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    def __post_init__(self) -> None:
        if not all(isinstance(count, int) and 0 <= count < 2**40 for count in vars(self).values()):
            raise ValueError(f"Token counts are whole numbers from 0 up: {self!r}")


@dataclass(frozen=True)
class ConsentRequest:
    """Sends the user to a consent page. The turn ends `incomplete` and changes no state."""

    consent_link: str
    server_label: str = HOST_LABEL

    def __post_init__(self) -> None:
        link = urlsplit(self.consent_link)
        plain = self.consent_link.isprintable() and not {" ", "\\"} & set(self.consent_link)
        if link.scheme != "https" or not link.hostname or "@" in link.netloc or not plain:
            raise ValueError("A consent link must be an https URL without user info.")


@dataclass(frozen=True)
class Incomplete:
    """Says that the model stopped early. The turn is kept, with the status `incomplete`."""

    reason: Literal["max_output_tokens", "content_filter"] = "max_output_tokens"


Output = (
    str
    | Reasoning
    | Commentary
    | Citation
    | File
    | Replacement
    | Progress
    | MessageBreak
    | FunctionCall
    | ApprovalRequest
    | ToolCall
    | Question
    | Usage
    | ConsentRequest
    | Incomplete
)
