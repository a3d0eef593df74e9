"""`register`, `agent` and `lifespan`, which check what an author gives and put it into the registry."""

import inspect
from collections.abc import Callable, Collection, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from agenthost import guards
from agenthost.agents.fields import FIELDS
from agenthost.agents.objects import note_authors
from agenthost.agents.recognition import adapt
from agenthost.agents.registry import (
    NAME,
    VERSION,
    Agent,
    Allow,
    RegistrationError,
    agents,
    default_agent,
    find,
    lifespans,
    versions,
)
from agenthost.agents.toolbox import Toolbox

Function = TypeVar("Function", bound=Callable[..., Any])


def register(
    name: str,
    thing: Any = None,
    /,
    *,
    version: str = "1",
    allow: Allow | None = None,
    default: bool = False,
    resumable: bool = False,
    history_limit: int | None = None,
    time_limit: float | None = None,
    allow_user_instructions: bool = False,
    show_tool_results: bool = False,
    allow_stored_output: bool = False,
    tracing: bool = False,
    toolboxes: Sequence[Toolbox] = (),
    applies: Collection[str] = (),
    repeatable: Collection[str] | bool = False,
    reviewed: Collection[str] = (),
    **options: Any,
) -> None:
    """Serve `thing` under `name`. Other keywords go to its framework's adapter."""
    _check_name(name)
    if not isinstance(version, str) or not VERSION.fullmatch(version):
        raise RegistrationError(
            f'The version of {name!r} must be a string such as "2": up to 64 letters, digits, dots, dashes, '
            "plus signs and underscores."
        )
    if find(name, version):
        raise RegistrationError(
            f"The agent {name!r} is registered twice. Give each agent its own name, or its own version."
        )
    # A generator is true whatever it would yield.
    if allow is not None and (
        not callable(allow) or inspect.isgeneratorfunction(allow) or inspect.isasyncgenfunction(allow)
    ):
        raise RegistrationError(f"allow of {name!r} must be a function from an Identity to True or False.")
    if default and (other := default_agent()) and other.name != name:
        raise RegistrationError(f"Both {other.name!r} and {name!r} are the default agent. Choose one.")
    if history_limit is not None and (not isinstance(history_limit, int) or history_limit < 0):
        raise RegistrationError(f"The history_limit of {name!r} must be a whole number from 0 up.")
    if time_limit is not None and (not isinstance(time_limit, int | float) or time_limit <= 0):
        raise RegistrationError(f"The time_limit of {name!r} must be a positive number of seconds.")
    if not isinstance(toolboxes, Sequence) or not all(isinstance(box, Toolbox) for box in toolboxes):
        raise RegistrationError(f"The toolboxes of {name!r} must be a list of agenthost.Toolbox.")
    if len({box.label for box in toolboxes}) < len(toolboxes):
        raise RegistrationError(f"Two toolboxes of {name!r} have the same label. Give each its own.")
    if not isinstance(applies, list | tuple | set | frozenset) or not FIELDS.issuperset(applies):
        raise RegistrationError(f"applies of {name!r} must be a list out of: {', '.join(sorted(FIELDS))}.")
    if not isinstance(repeatable, bool) and not (
        isinstance(repeatable, list | tuple | set | frozenset) and all(isinstance(t, str) for t in repeatable)
    ):
        raise RegistrationError(f"repeatable of {name!r} must be a list of tools' names, or True for all.")
    if not isinstance(reviewed, list | tuple | set | frozenset) or not all(
        isinstance(tool, str) and tool for tool in reviewed
    ):
        raise RegistrationError(f"reviewed of {name!r} must be a list of tools' names.")
    permissions: dict[str, Any] = {
        "allow_user_instructions": allow_user_instructions,
        "show_tool_results": show_tool_results,
        "allow_stored_output": allow_stored_output,
        "tracing": tracing,
    }
    for option, value in permissions.items():
        if not isinstance(value, bool):  # The text "false" would be true.
            raise RegistrationError(f"Cannot register {name!r}: {option} must be of type bool.")
    guards.install()
    note_authors()
    try:
        adapter = adapt(thing, allow_stored_output, **options)
    except TypeError as error:
        raise RegistrationError(f"Cannot register {name!r}: {error}") from error
    if toolboxes:
        from agenthost.toolboxes.hosting import WithToolboxes  # It needs the extra [mcp].

        adapter = WithToolboxes(adapter, tuple(toolboxes))
    agents[name] = Agent(
        name=name,
        adapter=adapter,
        version=version,
        earlier=versions(name),
        allow=allow,
        default=default or any(one.default for one in versions(name)),
        resumable=resumable,
        history_limit=history_limit,
        time_limit=time_limit,
        applies=frozenset(applies),
        toolboxes=tuple(toolboxes),
        repeatable=True if repeatable is True else frozenset(repeatable or ()),
        reviewed=frozenset(reviewed),
        **permissions,
    )


def agent(name: str = "", /, **settings: Any) -> Callable[[Function], Function]:
    """A decorator form of `register`."""
    _check_name(name)

    def decorate(function: Function) -> Function:
        register(name, function, **settings)
        return function

    return decorate


def lifespan(function: Function) -> Function:
    """Run an async generator up to its `yield` before a process's first turn, and the rest as it stops."""
    if not inspect.isasyncgenfunction(inspect.unwrap(function)) or inspect.signature(function).parameters:
        raise RegistrationError("A lifespan is an `async def` without arguments that yields once.")
    # One that is not a generator any more has `@asynccontextmanager` already.
    lifespans.append(asynccontextmanager(function) if inspect.isasyncgenfunction(function) else function)
    return function


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not name:
        raise RegistrationError(
            'An agent needs a name, since its sessions are stored under it: @agenthost.agent("support") '
            'or agenthost.register("support", thing).'
        )
    if not NAME.fullmatch(name):
        raise RegistrationError(
            f"{name!r} cannot name an agent. Use up to 64 letters, digits, dots, dashes and underscores, "
            "starting with a letter or digit."
        )
