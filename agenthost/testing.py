"""Test an agent with no server. Turns go through the real admission and storage, inside this process."""

import asyncio
import atexit
import json
import os
import tempfile
import threading
import uuid
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self, TypeVar

import django
from django.conf import settings

from agenthost.agents.turn import Identity
from agenthost.protocol.errors import ApiError
from agenthost.protocol.items import Item, text_of
from agenthost.protocol.request import parse_request
from agenthost.protocol.wire import parse_body

__all__ = ["AgentFailed", "ApiError", "Host", "Reply", "User"]

Result = TypeVar("Result")


class AgentFailed(AssertionError):
    """A turn failed. The message has the agent's traceback."""


class Host:
    """Runs the registered agents. Use it in a `with` block.

    Outside a Django project it stores everything in a temporary SQLite database. Each Host has tenants
    of its own, so no test sees another's users. A failed turn raises AgentFailed unless
    `raise_failures` is false, and a refused request raises ApiError.
    """

    def __init__(self, *, raise_failures: bool = True) -> None:
        self.raise_failures = raise_failures
        self._suffix = uuid.uuid4().hex

    def __enter__(self) -> Self:
        if not settings.configured and "DJANGO_SETTINGS_MODULE" not in os.environ:
            # In a thread, since Django refuses to migrate under an async test's event loop.
            _wait_for(asyncio.to_thread(_use_temporary_database))
        django.setup()
        return self

    def __exit__(self, *_: object) -> None:
        from agenthost.runtime.supervisor import supervisor

        async def close() -> None:
            await supervisor().close()

        _wait_for(close())

    def user(
        self, user_id: str | None, *, tenant: str = "default", claims: Mapping[str, Any] | None = None
    ) -> "User":
        """Act as one end user, or with None as the anonymous one."""
        return User(self, Identity(tenant=f"{tenant}-{self._suffix}", user_id=user_id, claims=claims or {}))


@dataclass(frozen=True)
class User:
    host: Host
    identity: Identity

    def send(self, input: str | list[Item], *, agent: str | None = None, **request: Any) -> "Reply":
        """Start a turn. Other keywords are fields of the request, such as `conversation` or `tools`."""
        reference = {"type": "agent_reference", "name": agent}
        body = parse_body(json.dumps({"input": input, "agent_reference": reference, **request}).encode())
        response, exception = _wait_for(_run_turn(self.identity, body))
        if response["status"] == "failed" and self.host.raise_failures:
            raise AgentFailed(f"{response['error']['message']}\n{exception}")
        return Reply(self, response, exception)


@dataclass(frozen=True)
class Reply:
    """A turn that has ended. Each method continues from it, so calling two of them makes branches."""

    user: User = field(repr=False)
    response: dict[str, Any]
    exception: str

    @property
    def id(self) -> str:
        return str(self.response["id"])

    @property
    def status(self) -> str:
        return str(self.response["status"])

    @property
    def text(self) -> str:
        return "".join(text_of(item) for item in self.items("message") if item.get("phase") != "commentary")

    @property
    def approvals(self) -> list[Item]:
        return self.items("mcp_approval_request")

    @property
    def function_calls(self) -> list[Item]:
        """Calls for the client to run, and a workflow's questions."""
        return self.items("function_call")

    def items(self, kind: str) -> list[Item]:
        return [item for item in self.response["output"] if item["type"] == kind]

    def send(self, input: str | list[Item], **request: Any) -> "Reply":
        conversation = self.response.get("conversation")
        place = {"conversation": conversation} if conversation else {"previous_response_id": self.id}
        return self.user.send(input, agent=self.response["model"], **place, **request)

    def approve(self, **request: Any) -> "Reply":
        """Approve everything that this turn asked for."""
        return self.send(self._decisions(approve=True), **request)

    def deny(self, reason: str | None = None, **request: Any) -> "Reply":
        return self.send(self._decisions(approve=False, reason=reason), **request)

    def answer(self, *outputs: Any, **request: Any) -> "Reply":
        """Give one output for each function call or question. Anything but a str is sent as JSON."""
        texts = [output if isinstance(output, str) else json.dumps(output) for output in outputs]
        pairs = zip(self.function_calls, texts, strict=True)
        items = [
            {"type": "function_call_output", "call_id": call["call_id"], "output": text}
            for call, text in pairs
        ]
        return self.send(items, **request)

    def _decisions(self, **decision: Any) -> list[Item]:
        if not self.approvals:
            raise AssertionError(f"This turn asked for no approval. It said: {self.text!r}")
        kind = "mcp_approval_response"
        return [{"type": kind, "approval_request_id": asked["id"], **decision} for asked in self.approvals]


async def _run_turn(identity: Identity, body: dict[str, Any]) -> tuple[dict[str, Any], str]:
    # Imported late, since these need Django to be set up.
    from agenthost.runtime import starting
    from agenthost.runtime.retries import Repeated
    from agenthost.runtime.routing import choose_agent
    from agenthost.runtime.run import Run

    request = parse_request({**body, "stream": False, "background": False})
    run = await starting.start(identity, await choose_agent(identity, request), request, {})
    if isinstance(run, Repeated) and run.response:
        return run.response, ""
    assert isinstance(run, Run)
    return await run.result, run.exception


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """One loop for all tests, since agents' clients bind to the loop that first used them."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="agenthost-testing", daemon=True).start()
    return loop


def _wait_for(work: Coroutine[Any, Any, Result]) -> Result:
    return asyncio.run_coroutine_threadsafe(work, _loop()).result()


def _use_temporary_database() -> None:
    """Settings that read nothing from the environment, where DATABASE_URL may name real data."""
    from django.core.management import call_command

    folder = tempfile.TemporaryDirectory(prefix="agenthost-test-")
    atexit.register(folder.cleanup)
    options = {
        "transaction_mode": "IMMEDIATE",
        "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF",
    }
    database = {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": f"{folder.name}/db.sqlite3",
        "OPTIONS": options,
    }
    settings.configure(
        SECRET_KEY=uuid.uuid4().hex,
        INSTALLED_APPS=["sessions_app", "checkpoints_app"],
        DATABASES={"default": database},
        AGENTHOST_MODE="local",
        TIME_ZONE=None,
        LOGGING_CONFIG=None,
    )
    django.setup()
    call_command("migrate", verbosity=0)
