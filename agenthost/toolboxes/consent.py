"""The ways in which an MCP server asks for a user's consent."""

import hashlib
import json
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import mcp_types as types
from mcp import MCPError

from agenthost.agents.outputs import ConsentRequest
from agenthost.toolboxes.interruptions import ConsentNeeded, NotRun

_FOUNDRY_CODE = -32006
CONSENT_CODES = (_FOUNDRY_CODE, types.URL_ELICITATION_REQUIRED)
KEEP_SECONDS = 15 * 60
MAX_KEPT = 1_000
MAX_KEPT_SIZE = 64 * 2**10


def consent_in(error: MCPError, label: str) -> ConsentNeeded | NotRun:
    """What to raise for an error that has one of `CONSENT_CODES`."""
    try:
        if error.code == _FOUNDRY_CODE:
            return consent_for(_foundry_links(error.message, label))
        return consent_for((one["url"], label) for one in error.data["elicitations"])
    except (ValueError, TypeError, KeyError):
        return NotRun("The toolbox asked for consent in a form that cannot be read.")


def consent_for(links: Iterable[tuple[Any, str]]) -> ConsentNeeded | NotRun:
    """What to raise for these links, each with its label."""
    try:
        requests = [ConsentRequest(str(link), label) for link, label in links]
    except ValueError as error:
        return NotRun(str(error))
    return ConsentNeeded(requests) if requests else NotRun("The toolbox asked for consent without a link.")


def _foundry_links(message: str, label: str) -> list[tuple[str, str]]:
    """A call's message is the link. A listing's has JSON, maybe amid prose, with a link for each source."""
    message = message.strip()
    if "{" not in message or message.startswith("https://"):
        return [(message, label)]
    details, _ = json.JSONDecoder().raw_decode(message, message.index("{"))
    links = []
    for entry in details.get("errors") or ():
        match entry:
            case {"error": {"code": "CONSENT_REQUIRED", "message": str(link)}}:
                links.append((link, str(entry.get("name") or label)))
    return links


@dataclass(frozen=True)
class Resumption:
    """What a server that answered `input_required` expects back with the same call."""

    accepted: list[str]
    state: str | None
    made_at: float = field(default_factory=time.monotonic)


# Not in the database, where a turn that asks for consent keeps no state. Without one, a call starts afresh.
_resumptions: dict[bytes, Resumption] = {}


def call_key(*identifiers: Any) -> bytes:
    return hashlib.sha256(json.dumps(identifiers, sort_keys=True, default=str).encode()).digest()


def keep_resumption(key: bytes, resumption: Resumption) -> None:
    if len(repr(resumption)) <= MAX_KEPT_SIZE:
        _resumptions[key] = resumption
    if len(_resumptions) > MAX_KEPT:
        del _resumptions[next(iter(_resumptions))]


def take_resumption(key: bytes) -> Resumption | None:
    found = _resumptions.pop(key, None)
    return found if found and time.monotonic() < found.made_at + KEEP_SECONDS else None
