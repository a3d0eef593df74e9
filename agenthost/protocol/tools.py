"""The `tools` and `tool_choice` of a request."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from agenthost.protocol.errors import invalid, unsupported
from agenthost.protocol.fields import Fields

Tool = dict[str, Any]
MAX_TOOLS = 1_000
_MODES = ("none", "auto", "required")
# What model services take as a function's name.
_MAX_NAME = 64


def parse_tools(body: Fields) -> list[Tool]:
    """The functions, and the namespaces that hold any. Other tools are offers that no agent can take up."""
    tools: list[Tool] = []
    for tool in body.children("tools", MAX_TOOLS):
        if _is_function(tool):
            tools.append(_function(tool))
        elif tool.values["type"] == "namespace" and (
            inside := [_function(one) for one in tool.children("tools", MAX_TOOLS) if _is_function(one)]
        ):
            about = {"name": tool.require("name", str), "description": tool.get("description", str) or ""}
            tools.append({"type": "namespace", **about, "tools": inside})
    if sum(len(tool.get("tools", [tool])) for tool in tools) > MAX_TOOLS:
        raise invalid("tools", f"may hold at most {MAX_TOOLS} functions")
    return tools


def parse_tool_choice(body: Fields) -> Any:
    if not isinstance(body.get("tool_choice", str, dict), dict):
        return body.choice("tool_choice", _MODES)
    choice = body.child("tool_choice")
    kind = choice.require("type", str)
    if kind == "function":
        return {"type": kind, "name": choice.require("name", str)}
    if kind != "allowed_tools":
        raise unsupported("tool_choice", "can insist only on a function")
    functions = [{"type": "function", "name": tool["name"]} for tool in functions_in(parse_tools(choice))]
    mode = choice.choice("mode", _MODES[1:], "auto")
    if mode == "required" and not functions:
        raise unsupported("tool_choice", "can insist only on a function")
    return {"type": kind, "mode": mode, "tools": functions}


def functions_in(tools: Iterable[Tool]) -> list[Tool]:
    """Every function, under the name by which an agent knows it."""
    return [{**function, "name": name} for name, function, _ in _named(tools)]


def as_the_client_knows(name: str, tools: Iterable[Tool]) -> dict[str, str]:
    """What differs in the call of a function that is inside a namespace."""
    for known_as, function, namespace in _named(tools):
        if namespace and known_as == name:
            return {"name": function["name"], "namespace": namespace}
    return {}


def _named(tools: Iterable[Tool]) -> list[tuple[str, Tool, str]]:
    """A function keeps its name unless another has it too."""
    found = [
        (function, tool["name"] if "tools" in tool else "")
        for tool in tools
        for function in tool.get("tools", [tool])
    ]
    uses = Counter(function["name"] for function, _ in found)
    return [
        (_qualified(space, one["name"]) if space and uses[one["name"]] > 1 else one["name"], one, space)
        for one, space in found
    ]


def _qualified(namespace: str, name: str) -> str:
    whole = f"{namespace}__{name}"
    if re.fullmatch(rf"[A-Za-z0-9_-]{{1,{_MAX_NAME}}}", whole):
        return whole
    return f"{name[: _MAX_NAME - 9]}_{hashlib.sha256(whole.encode()).hexdigest()[:8]}"


def _is_function(tool: Fields) -> bool:
    return bool(tool.get("type", str, default="function") == "function")


def _function(tool: Fields) -> Tool:
    return {
        "type": "function",
        "name": tool.require("name", str),
        "description": tool.get("description", str),
        "parameters": tool.get("parameters", dict),
        "strict": tool.get("strict", bool),
    }
