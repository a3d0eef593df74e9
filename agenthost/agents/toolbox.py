"""A toolbox as the operator describes it."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from importlib import import_module
from urllib.parse import urlsplit

from agenthost.agents.outputs import HOST_LABEL

LABEL = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,31}")
TOKEN = re.compile(r"[!-~]+")


@dataclass(frozen=True, eq=False)
class Toolbox:
    """An MCP server that is reached over streamable HTTP.

    `token` is a bearer token, or a function that gives one. `approval` says whether its tools wait for the
    user: all, none, or by name, in which case those that it leaves out do wait.
    """

    label: str
    url: str = field(repr=False)
    _: KW_ONLY
    token: str | Callable[[], str | Awaitable[str]] | None = field(default=None, repr=False)
    approval: bool | Mapping[str, bool] = True
    # True lets a turn go on without these tools when they cannot be listed.
    optional: bool = False
    timeout: float = 60

    def __post_init__(self) -> None:
        if not isinstance(self.label, str) or not LABEL.fullmatch(self.label) or self.label == HOST_LABEL:
            raise ValueError(
                f"{self.label!r} cannot label a toolbox. Use up to 32 letters, digits, dashes and "
                f"underscores, starting with a letter, and not {HOST_LABEL!r}."
            )
        if problem := self._problem():
            raise ValueError(f"The toolbox {self.label!r} needs {problem}.")
        try:
            import_module("mcp")
            import_module("mcp_types")
        except ModuleNotFoundError as error:
            raise ImportError("Toolboxes need MCP. Install agenthost with the extra [mcp].") from error

    def needs_approval(self, tool_name: str) -> bool:
        return self.approval if isinstance(self.approval, bool) else self.approval.get(tool_name, True)

    def _problem(self) -> str | None:
        url = urlsplit(self.url if isinstance(self.url, str) else "")
        if url.scheme not in ("http", "https") or not url.hostname or "@" in url.netloc:
            return "an http or https URL without user info"
        if not (self.token is None or callable(self.token) or is_token(self.token)):
            return "a token of printable ASCII without spaces, or a function that gives one"
        rules = self.approval.values() if isinstance(self.approval, Mapping) else [self.approval]
        if not all(isinstance(rule, bool) for rule in rules):
            return "True or False as its approval, or a dict from tool names to those"
        if not isinstance(self.timeout, int | float) or not self.timeout > 0:
            return "a positive number of seconds as its timeout"
        return None


def is_token(value: object) -> bool:
    return isinstance(value, str) and TOKEN.fullmatch(value) is not None
