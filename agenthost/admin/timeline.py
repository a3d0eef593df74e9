"""One turn's steps, laid out on a line of time."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from agenthost.admin import altered
from sessions_app.models import Tenant, Turn, TurnSteps
from sessions_app.scopes import Owner
from sessions_app.stores import steps

_DEEPEST = 4


@dataclass(frozen=True, kw_only=True)
class Row:
    # As it is stored.
    step: dict[str, Any]
    number: int
    depth: int
    duration: str
    # Of its bar, in hundredths of the whole.
    left: str
    width: str
    # The instructions, or the number of the earlier step that shows the same ones.
    instructions: str
    same_as: int | None


@dataclass(frozen=True, kw_only=True)
class Attempt:
    rows: list[Row]
    duration: str = ""
    trace_id: str | None = None
    omitted: int = 0
    exception: str | None = None
    lost_instructions: bool = False
    note: str = ""


def exists(owner: Owner, turn: Turn) -> bool:
    return TurnSteps.objects.of(owner).filter(turn_id=turn.id).exists()


def why_none(turn: Turn, tenant: Tenant) -> str:
    if not turn.ended:
        return "Steps are stored when the turn ends."
    if not turn.stored:
        return "A turn with store: false keeps no steps."
    if tenant.step_days == 0:
        return "This tenant's policy records no steps."
    return "This turn recorded no call of a model or a tool, or its steps have expired or been deleted."


def attempts(owner: Owner, turn: Turn) -> list[Attempt]:
    """This is content. Only a background turn that was started again has more than one."""
    found = []
    for row in TurnSteps.objects.of(owner).filter(turn_id=turn.id).order_by("id"):
        found.append(Attempt(rows=[], note=altered.NOTE))
        with altered.tolerating(owner):
            found[-1] = _attempt(steps.opened(owner, row, turn.session_id))
    return found


def _attempt(record: dict[str, Any]) -> Attempt:
    whole = max((step["start_ms"] + step["ms"] for step in record["steps"]), default=0) or 1
    first_with: dict[int | None, int] = {}
    rows = []
    for number, (step, depth) in enumerate(_nested(record["steps"]), 1):
        text = step.get("instructions") if record["instructions"] else None
        is_first = first_with.setdefault(text, number) == number
        rows.append(
            Row(
                step=step,
                number=number,
                depth=min(depth, _DEEPEST),
                duration=_duration(step["ms"]),
                left=f"{100 * step['start_ms'] / whole:.1f}",
                width=f"{100 * step['ms'] / whole:.1f}",
                instructions=record["instructions"][text] if text is not None and is_first else "",
                same_as=None if text is None or is_first else first_with[text],
            )
        )
    about = {key: record[key] for key in ("trace_id", "omitted", "exception")}
    lost = record["instructions"] is None
    return Attempt(rows=rows, duration=_duration(whole) if rows else "", lost_instructions=lost, **about)


def _nested(found: list[dict[str, Any]]) -> Iterator[tuple[dict[str, Any], int]]:
    """Each step with its depth, and right after a tool call the steps that were made inside it."""
    inside = defaultdict(list)
    for index, step in enumerate(found):
        inside[step.get("parent")].append(index)
    pending = [(index, 0) for index in reversed(inside[None])]
    while pending:
        index, depth = pending.pop()
        yield found[index], depth
        pending += [(child, depth + 1) for child in reversed(inside[index])]


def _duration(milliseconds: float) -> str:
    if milliseconds < 1:
        return "< 1 ms"
    return f"{milliseconds:.0f} ms" if milliseconds < 1000 else f"{milliseconds / 1000:,.2f} s"
