"""Why a toolbox ends a turn."""

import math
from collections.abc import Sequence

from agenthost.agents.outputs import ConsentRequest
from agenthost.protocol.response import Failure


class ConsentNeeded(Exception):
    """The toolbox refused, and ran nothing, because this user has yet to consent."""

    def __init__(self, requests: Sequence[ConsentRequest]) -> None:
        super().__init__("A toolbox needs the user's consent.")
        self.requests = requests


class NotRun(Exception):
    """A request failed in a way that proves that no tool ran. `status` is that of HTTP, or 0."""

    def __init__(self, problem: str, status: int = 0, retry_after: float | None = None) -> None:
        super().__init__(problem)
        self.status, self.retry_after = status, retry_after


class Halted(Exception):
    """Tells the runtime that a toolbox has ended the turn: with `failure`, or else for consent."""

    def __init__(self, failure: Failure | None, unspent: Sequence[str]) -> None:
        super().__init__(failure.message if failure else "Consent is needed.")
        self.failure = failure
        # The approvals whose calls certainly did not run. The client may send them again.
        self.unspent = unspent


def unavailable(label: str, cause: Exception) -> Failure:
    wait = cause.retry_after if isinstance(cause, NotRun) else None
    advice = f" Try again in {math.ceil(wait)} s." if wait else ""
    return Failure("toolbox_unavailable", f"The toolbox {label!r} is unavailable.{advice}")


def call_failed(label: str) -> Failure:
    message = f"A call to the toolbox {label!r} got no result. It may have run, and was not repeated."
    return Failure("toolbox_call_failed", message)
