"""Test an agent with no server. Turns go through the real admission and storage, inside this process."""

import asyncio
import atexit
import os
import tempfile
import uuid
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import django
from django.conf import settings

from agenthost.agents.turn import Identity
from agenthost.protocol.errors import ApiError
from agenthost.protocol.items import Item
from agenthost.replies import Reply
from agenthost.runtime import turn_loop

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
        from agenthost.runtime.supervisor import close_if_started

        _wait_for(close_if_started())

    def user(
        self, user_id: str | None, *, tenant: str = "default", claims: Mapping[str, Any] | None = None
    ) -> "User":
        """Act as one end user, or with None as the anonymous one."""
        return User(self, Identity(tenant=f"{tenant}-{self._suffix}", user_id=user_id, claims=claims or {}))


@dataclass(frozen=True)
class User:
    host: Host
    identity: Identity

    def send(self, input: str | list[Item], *, agent: str | None = None, **request: Any) -> Reply:
        """Start a turn. Other keywords are fields of the request, such as `conversation` or `tools`."""
        from agenthost.api import in_process  # Late, since it needs Django to be set up.

        in_process.refuse_under_write_lock()
        body = in_process.body_of(agent, input, request | {"stream": False, "background": False})
        response, exception, files = _wait_for(in_process.take_turn(self.identity, body))
        if response["status"] == "failed" and self.host.raise_failures:
            raise AgentFailed(f"{response['error']['message']}\n{exception}")
        return Reply(self, response, exception, files)

    def retrieve(self, response_id: str) -> Reply:
        from agenthost.api import in_process

        return Reply(self, *_wait_for(in_process.retrieve(self.identity, response_id)))


def _wait_for(work: Coroutine[Any, Any, Result]) -> Result:
    """With the test's context, in which it may have overridden a model."""
    return asyncio.run_coroutine_threadsafe(work, turn_loop.own()).result()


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
