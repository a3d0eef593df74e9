"""A turn's model calls and tool calls, as they are collected while it runs. All of it is bounded."""

import re
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, Self

from agenthost.agents.outputs import Usage

MAX_STEPS = 200
# Past MAX_STEPS, there is still room for this many that fail.
MAX_LATE_FAILURES = 50
# In characters: for one text, and for all of a turn's different ones.
MAX_INSTRUCTIONS, ALL_INSTRUCTIONS = 64_000, 256_000
MAX_ERROR, ALL_ERRORS = 16_000, 256_000
# For a name, and for any text once its kind has used up its room.
SHORT = 256

# Python underlines the call in each frame. On a page, where lines wrap, that points at nothing.
_UNDERLINE = re.compile(r"^[ |]+[~^]+\n", re.MULTILINE)

Cause = BaseException | str


@dataclass(slots=True, eq=False, repr=False)
class Step:
    kind: Literal["model", "tool"]
    name: str
    # The tool call inside which it was made.
    parent: "Step | None"
    started: float
    ended: float | None = None
    outcome: str = "unknown"
    server_label: str = ""
    answered_by: str = ""
    instructions: str = ""
    usage: Usage | None = None
    error: str = ""
    # The class of the exception.
    raised: str = ""
    is_kept: bool = False


class StepLog:
    """Sync tools call this from their own threads, so each change to its collections is a single step."""

    __slots__ = ("_error_room", "_instructions", "_steps", "omitted")

    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._instructions: dict[str, str] = {}
        self._error_room = ALL_ERRORS
        self.omitted = 0

    def begin(self, kind: Literal["model", "tool"], name: str, latest: Step | None, text: str = "") -> Step:
        """`latest` is the last tool call that was started in the caller's context."""
        while latest and latest.ended is not None:
            latest = latest.parent
        step = Step(kind, clipped(name, SHORT), latest, time.monotonic())
        if len(self._steps) < MAX_STEPS:
            step.is_kept, step.instructions = True, self._shared(text) if text else ""
            self._steps.append(step)
        else:
            self.omitted += 1
        return step

    def end(self, step: Step, outcome: str, cause: Cause | None = None) -> None:
        """A second call may correct the outcome. The first time and the first cause stay."""
        step.ended, step.outcome = step.ended or time.monotonic(), outcome
        if not step.is_kept and outcome == "failed" and len(self._steps) < MAX_STEPS + MAX_LATE_FAILURES:
            step.is_kept, self.omitted = True, self.omitted - 1
            self._steps.append(step)
        if cause is not None and step.is_kept and not step.error:
            step.error = described(cause, MAX_ERROR if self._error_room >= MAX_ERROR else SHORT)
            step.raised = "" if isinstance(cause, str) else clipped(type(cause).__qualname__, SHORT)
            self._error_room -= len(step.error)

    def as_json(self) -> tuple[list[dict[str, Any]], list[str]]:
        """The steps in the order of their start, and the instructions that they name by position."""
        steps = sorted(
            (one for one in self._steps if one.outcome != "withdrawn"), key=lambda one: one.started
        )
        places, now = {step: index for index, step in enumerate(steps)}, time.monotonic()
        texts: dict[str, int] = {}
        found = []
        for step in steps:
            parent = step.parent
            while parent and parent not in places:
                parent = parent.parent
            about = {
                "kind": step.kind,
                "name": step.name,
                "outcome": step.outcome,
                "start_ms": round((step.started - steps[0].started) * 1000, 1),
                "ms": round(((step.ended or now) - step.started) * 1000, 1),
                "parent": places[parent] if parent else None,
                "server_label": step.server_label or None,
                "answered_by": step.answered_by or None,
                "instructions": texts.setdefault(step.instructions, len(texts))
                if step.instructions
                else None,
                "usage": vars(step.usage) if step.usage else None,
                "raised": step.raised or None,
                "error": step.error or None,
            }
            found.append({key: value for key, value in about.items() if value is not None})
        return found, list(texts)

    def _shared(self, text: str) -> str:
        """One copy of each text."""
        text = clipped(text, MAX_INSTRUCTIONS)
        if text not in self._instructions:
            if sum(map(len, self._instructions.copy())) + len(text) > ALL_INSTRUCTIONS:
                return clipped(text, SHORT)
            self._instructions[text] = text
        return self._instructions[text]


class ModelCall:
    """One call of a model, which has begun. As a `with` or `async with` block, it ends with the block."""

    __slots__ = ("_log", "_step")

    def __init__(self, log: StepLog | None = None, step: Step | None = None) -> None:
        self._log, self._step = log, step

    def end(
        self, usage: Usage | None = None, *, model: str | None = None, error: Cause | None = None
    ) -> None:
        """Only the first call counts. `model` is the one that answered."""
        if not isinstance(usage, Usage | None):
            raise TypeError("A model call's usage is an agenthost.Usage.")
        check_cause(error)
        if self._log and (step := self._step) and step.ended is None:
            step.usage = usage
            if isinstance(model, str) and model != step.name:  # A service may send anything.
                step.answered_by = clipped(model, SHORT)
            if isinstance(error, Exception | str):
                self._log.end(step, "failed", error)
            else:  # With an error, it was cancelled.
                self._log.end(step, "completed" if error is None else "unknown")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.end(error=error)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.end(error=error)


def check_cause(error: object) -> None:
    if not isinstance(error, BaseException | str | None):
        raise TypeError(f"An error is an exception or a str, and not a {type(error).__name__}.")


def described(cause: Cause, limit: int = MAX_ERROR) -> str:
    if isinstance(cause, str):
        return clipped(cause, limit)
    parts = traceback_parts(cause, with_frames=limit > SHORT)
    # Each part first, or a long message would push out the frame that raised and the exception's name.
    text = "".join(clipped(part, max(limit // 4, SHORT)) for part in parts)
    return clipped(_UNDERLINE.sub("", text), limit)


def traceback_parts(error: BaseException, *, with_frames: bool = True) -> list[str]:
    """Python's own formatting raises for some exceptions, such as one whose `__getattr__` reads a dict."""
    with suppress(Exception):
        return traceback.format_exception(error) if with_frames else traceback.format_exception_only(error)
    last_line = type(error).__qualname__
    with suppress(Exception):
        last_line += f": {error}"
    frames = traceback.format_tb(error.__traceback__) if with_frames else []
    return [*frames, f"{last_line}\n"]


def clipped(text: str, limit: int) -> str:
    """Its start and its end in `limit` characters, as a plain str with nothing that UTF-8 cannot hold."""
    # The JSON encoder refuses a subclass, such as the SafeString of a rendered template.
    if type(text) is not str or not text.isascii():
        text = text.encode(errors="backslashreplace").decode()
    if len(text) <= limit:
        return text
    half = limit // 2 - 24
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"


def instructions_of(*contents: object) -> str:
    """One text from a call's instructions and system messages. Each is a text, a list of parts, or None."""
    parts = (part for one in contents for part in (one if isinstance(one, list | tuple) else [one]))
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return "\n\n".join(text for text in texts if text and isinstance(text, str))


def reported_usage(**counts: object) -> Usage:
    """Usage from a model service's own counts. One that is missing or cannot be right counts as 0."""
    return Usage(
        **{name: int(n) for name, n in counts.items() if isinstance(n, int | float) and 0 < n < 2**40}
    )
