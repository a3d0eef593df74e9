"""Turns, erasure and export, for a project's own views, tasks and commands.

The functions import the rest late, so that `import agenthost` loads no Django.
"""

import asyncio
import json
import os
import threading
from collections.abc import Mapping
from typing import IO, Any
from uuid import UUID

from agenthost.agents.turn import Identity
from agenthost.protocol.items import Item
from agenthost.replies import Reply

Id = str | int | UUID
_setting_up = threading.RLock()
_agents_loaded = threading.Event()


def run(
    agent: str,
    input: str | list[Item],
    *,
    user: Id,
    tenant: Id = "default",
    claims: Mapping[str, Any] | None = None,
    **fields: Any,
) -> Reply:
    """Run a turn as this user, and wait for its end unless `background` is true. A refusal is an ApiError."""
    _load_agents()
    from agenthost.api import in_process

    return in_process.Caller(_identity(user, tenant, claims)).send(input, agent=agent, **fields)


async def arun(
    agent: str,
    input: str | list[Item],
    *,
    user: Id,
    tenant: Id = "default",
    claims: Mapping[str, Any] | None = None,
    **fields: Any,
) -> Reply:
    """`run`, on any event loop. Cancelling it cancels a foreground turn."""
    if not _agents_loaded.is_set():
        # Importing is slow and may query, which Django refuses on an event loop's thread.
        await asyncio.to_thread(_load_agents)
    from agenthost.api import in_process

    return await in_process.Caller(_identity(user, tenant, claims)).asend(input, agent=agent, **fields)


def erase_user(user: Id, *, reason: str, tenant: Id = "default", actor: str = "python") -> dict[str, Any]:
    """Erase all that is held on one person, and return the receipt."""
    _set_up_django()
    from agenthost.ops import in_process

    return in_process.erase(_identity(user, tenant), actor=actor, reason=reason)


def export_user(
    user: Id,
    out: str | os.PathLike[str] | IO[bytes],
    *,
    tenant: Id = "default",
    reason: str = "",
    actor: str = "python",
) -> None:
    """Write all that is held on one person as a zip, to a path or to a binary file."""
    _set_up_django()
    from agenthost.ops import in_process

    in_process.export(_identity(user, tenant), out, actor=actor, reason=reason)


def _identity(user: Any, tenant: Any, claims: Mapping[str, Any] | None = None) -> Identity:
    if user is None:
        # Everyone who is signed out has this id, and they would share one history.
        raise TypeError("`user` is None, as an anonymous visitor's id is. Give a str, an int or a UUID.")
    if not isinstance(claims or {}, Mapping):
        raise TypeError(f"`claims` must be a dict, and is of type {type(claims).__name__}.")
    from agenthost.api import accounts, in_process

    # As they would be stored for a worker or an approval, so that a turn sees the same wherever it runs.
    claims = json.loads(in_process.as_json("claims", dict(claims))) if claims else {}
    return accounts.from_python(Identity(tenant=tenant, user_id=user, claims=claims))


def _load_agents() -> None:
    if not _agents_loaded.is_set():
        _set_up_django()
        from agenthost.server.loading import load_configured_agents

        load_configured_agents()
        _agents_loaded.set()


def _set_up_django() -> None:
    import django
    from django.apps import apps
    from django.conf import settings

    if apps.ready:
        return
    with _setting_up:
        if apps.loading and not apps.ready:
            raise RuntimeError("Django is still loading its apps. Call agenthost from a view or a task.")
        if not settings.configured:
            os.environ.setdefault("DJANGO_SETTINGS_MODULE", "agenthost.settings")
        if not apps.ready:
            django.setup()
