"""Lists the names, arguments, routes, commands, flags and settings that exist, one on each line.

Those that the manual shows go into surface.txt.
"""

import argparse
import dataclasses
import inspect
import os
import tempfile
from importlib import import_module

import django

# With None, the module's own `__all__`.
MODULES = {
    "agenthost": None,
    "agenthost.testing": None,
    "agenthost.toolboxes": None,
    "agenthost.adapters": None,
    "agenthost.adapters.langgraph": ["needs_approval"],
    "agenthost.agents.stores": ["Checkpoints", "Memory"],
    "agenthost.handler": ["with_agenthost"],
    "agenthost.toolboxes.langgraph": ["middleware", "tool_node", "tools_for"],
    "agenthost.toolboxes.openai_agents": ["server"],
    "agenthost.toolboxes.pydantic_ai": ["toolset"],
}


def surface():
    from django.core.management import get_commands, load_command_class

    from agenthost.openapi.document import document
    from sessions_app.conf import Conf, setting_name

    lines = [f"setting {setting_name(field.name)}" for field in dataclasses.fields(Conf)]
    for module, names in MODULES.items():
        for name in names or import_module(module).__all__:
            lines += _python(f"python {module}.{name}", getattr(import_module(module), name))
    for path, operations in document()["paths"].items():
        lines += [f"route {method.upper()} {path}" for method in operations if method != "parameters"]
    for name in (name for name, app in get_commands().items() if app == "agenthost"):
        load_command_class("agenthost", name).add_arguments(parser := argparse.ArgumentParser(add_help=False))
        lines += _flags(f"command {name}", parser)
    return sorted(lines)


def _python(name, thing):
    yield name
    if inspect.isfunction(thing):
        yield from _arguments(name, thing)
    elif inspect.isclass(thing):
        if inspect.isfunction(thing.__init__):
            yield from _arguments(name, thing.__init__)
        for member, value in vars(thing).items():
            yield from () if member.startswith("_") else _python(f"{name}.{member}", value)


def _arguments(name, function):
    """A position is part of the line, since callers depend on it, and so is having a default."""
    for position, one in enumerate(inspect.signature(function).parameters.values()):
        if one.name != "self" and not one.name.startswith("_"):
            place = f"{position}: " if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD) else ""
            stars = "**" if one.kind == one.VAR_KEYWORD else "*" if one.kind == one.VAR_POSITIONAL else ""
            yield f"{name}({place}{stars}{one.name}{'' if one.default is one.empty else '=...'})"


def _flags(name, parser):
    yield name
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, subparser in action.choices.items():
                yield from _flags(f"{name} {word}", subparser)
        else:
            yield from (f"{name} {flag}" for flag in action.option_strings or [f"<{action.dest}>"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(DJANGO_SETTINGS_MODULE="agenthost.settings", AGENTHOST_DATA_DIR=folder)
        django.setup()
        print(*surface(), sep="\n")
