"""Why a toolbox ends a turn."""

import json
from collections.abc import Sequence

from agenthost.agents.outputs import ConsentRequest
from agenthost.protocol.response import Failure

CONSENT_CODE = -32006


class ConsentNeeded(Exception):
    """The toolbox refused, and ran nothing, because this user has yet to consent."""

    def __init__(self, label: str, message: str) -> None:
        """Raises ValueError unless `message` holds links, all of which are safe to show."""
        super().__init__(f"The toolbox {label!r} needs the user's consent.")
        self.requests = [ConsentRequest(link, name or label) for name, link in _links(message)]


class Halted(Exception):
    """Tells the runtime that a toolbox has ended the turn: with `failure`, or else for consent."""

    def __init__(self, failure: Failure | None, unspent: Sequence[str]) -> None:
        super().__init__(failure.message if failure else "Consent is needed.")
        self.failure = failure
        # The approvals whose calls certainly did not run. The client may send them again.
        self.unspent = unspent


def unavailable(label: str) -> Failure:
    return Failure("toolbox_unavailable", f"The toolbox {label!r} is unavailable.")


def call_failed(label: str) -> Failure:
    message = f"A call to the toolbox {label!r} got no result. It may have run, and was not repeated."
    return Failure("toolbox_call_failed", message)


def _links(message: str) -> list[tuple[str, str]]:
    """A call's message is the link. A listing's has JSON, maybe amid prose, with a link for each source."""
    message = message.strip()
    if "{" not in message or message.startswith("https://"):
        return [("", message)]
    details, _ = json.JSONDecoder().raw_decode(message, message.index("{"))
    links = []
    for entry in details.get("errors") or ():
        match entry:
            case {"error": {"code": "CONSENT_REQUIRED", "message": str(link)}}:
                links.append((str(entry.get("name") or ""), link))
    if not links:
        raise ValueError("The consent error holds no link.")
    return links
