"""What adapters read in the same way: the author's options, the request's options, and usage."""

import inspect
from functools import partial
from typing import Any

from agenthost.agents.adapter import WORKFLOW_CHECKPOINTING
from agenthost.agents.copying import copy_problem, is_shared_whole, own_copy
from agenthost.agents.outputs import Usage
from agenthost.agents.turn import Turn


def check_options(owner: str, options: dict[str, Any], **kinds: type) -> None:
    """Raise TypeError for an option that is not among `kinds`, or not of its kind."""
    for name, value in options.items():
        if name not in kinds:
            raise TypeError(f"{owner} has no option {name!r}. It has {', '.join(kinds) or 'none'}.")
        if not isinstance(value, kinds[name]):
            raise TypeError(f"{name} must be of type {kinds[name].__name__}, not {type(value).__name__}.")


async def value_for(turn: Turn, option: Any) -> Any:
    """An option is a function of the turn, which may be async, or a value, which is copied for each turn."""
    if not callable(option):
        return own_copy(option)
    value = option(turn)
    return await value if inspect.isawaitable(value) else value


def value_problems(name: str, option: Any) -> dict[str, str]:
    """The readiness problem of an option that `value_for` could not keep apart."""
    cure = f"Give {name}= a function of the turn that builds it."
    problem = None if callable(option) else copy_problem(partial(own_copy, option), name, cure)
    if not problem and not callable(option) and is_shared_whole(option):
        problem = f"Its {name} cannot be copied at all, so all users would share its fields. {cure}"
    return {WORKFLOW_CHECKPOINTING: problem} if problem else {}


def client_functions(turn: Turn) -> list[dict[str, Any]]:
    """The functions that the model may ask the client to run, each with a description and a schema."""
    match turn.options.get("tool_choice"):
        case {"type": "allowed_tools", "tools": allowed}:
            names = {tool["name"] for tool in allowed}
        case _:
            names = {tool["name"] for tool in turn.tools}
    blanks = {"description": "", "parameters": {"type": "object", "properties": {}}, "strict": False}
    by_name = {
        tool["name"]: {"name": tool["name"], **{key: tool.get(key) or blanks[key] for key in blanks}}
        for tool in turn.tools
        if tool["name"] in names
    }
    return list(by_name.values())


def tool_choice(turn: Turn) -> tuple[str | None, str | None]:
    """The request's mode (`none`, `auto` or `required`), and the function that it insists on."""
    match turn.options.get("tool_choice"):
        case {"type": "function", "name": name}:
            return "required", name
        case {"mode": mode}:
            return mode, None
        case mode:
            return mode, None


def requested_schema(turn: Turn) -> dict[str, Any] | None:
    """The request's `text.format` if it asks for JSON, with a `name` and a `schema` in either case."""
    wanted = turn.options.get("text", {}).get("format", {"type": "text"})
    any_object = {"name": "response", "schema": {"type": "object"}, "description": None, "strict": False}
    return None if wanted["type"] == "text" else any_object | wanted


class UsageMeter:
    """Turns a framework's running total into the increments that the host adds up.

    Reporting as the run goes means that a turn that fails or is cancelled still counts what it used.
    """

    def __init__(self, start: Usage) -> None:
        self._reported = start

    def read(self, total: Usage) -> list[Usage]:
        before, self._reported = vars(self._reported), total
        added = {key: max(count - before[key], 0) for key, count in vars(total).items()}
        return [Usage(**added)] if any(added.values()) else []
