"""Finds, before any turn, the reviewed tools that an agent would run without asking."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

REVIEWED_TOOLS = "reviewed-tools"


@dataclass(frozen=True)
class KnownTool:
    """A tool that an adapter can see without running its agent."""

    name: str
    # What would make it ask for approval. None if it asks, or if only a run can tell.
    cure: str | None = None
    # What its function or its server calls it, before any prefix or renaming.
    other_names: Collection[str] = ()


@dataclass(frozen=True)
class ToolList:
    tools: Sequence[KnownTool] = ()
    # False if a run may have more, such as an MCP server's.
    complete: bool = False


def problem_with(reviewed: frozenset[str], listed: ToolList) -> str | None:
    """Each cause with its cure."""
    return " ".join(dict.fromkeys(_problems(reviewed, listed))) or None


def renaming_problem(reviewed: frozenset[str], name: str, other_names: Collection[str]) -> str | None:
    if name in reviewed or reviewed.isdisjoint(other_names):
        return None
    return (
        f"The reviewed tool {min(reviewed.intersection(other_names))!r} is offered to the model as {name!r}, "
        f"and no reviewer would be asked about that. Add {name!r} to reviewed."
    )


def _problems(reviewed: frozenset[str], listed: ToolList) -> Iterator[str]:
    for tool in listed.tools:
        if tool.name in reviewed and tool.cure:
            yield f"The reviewed tool {tool.name!r} would run without a reviewer's approval. {tool.cure}"
        elif problem := renaming_problem(reviewed, tool.name, tool.other_names):
            yield problem
    known = {name for tool in listed.tools for name in (tool.name, *tool.other_names)}
    # Beside tools that nobody can list, `set_user` may well be meant although there is a `get_user`.
    suspects = [tool for tool in listed.tools if listed.complete or not tool.cure]
    for name in sorted(reviewed - known):
        alike = [tool.name for tool in listed.tools if _letters(tool.name) == _letters(name)]
        alike += [tool.name for tool in suspects if _is_misspelling(name, tool.name)]
        if meant := next((one for one in alike if one not in reviewed), None):
            yield f"reviewed names {name!r}, but the agent's tool is called {meant!r}. Use that name."


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _is_misspelling(given: str, known: str) -> bool:
    """One letter is missing, added, wrong or misplaced."""
    matcher = SequenceMatcher(None, given := _letters(given), known := _letters(known))
    shared = sum(block.size for block in matcher.get_matching_blocks())
    return shared >= max(len(given) - 1, len(known) - 1, 2)
