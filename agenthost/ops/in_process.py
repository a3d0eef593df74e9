"""The operator's actions, for Python code in this process."""

import io
import json
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar

from django.db import connections
from django.utils.functional import Promise

from agenthost.agents.turn import Identity
from agenthost.api.in_process import refuse_on_a_loop, refuse_under_write_lock
from agenthost.governance import erasure, saving, users
from agenthost.governance.errors import unknown_user
from agenthost.governance.export import export_user
from agenthost.protocol.wire import encode
from agenthost.runtime import gate
from sessions_app.models import TENANT_NAME, Tenant
from sessions_app.scopes import Owner

Result = TypeVar("Result")


def erase(who: Identity, *, actor: str, reason: str) -> dict[str, Any]:
    actor, reason = _text("actor", actor), _text("reason", reason)
    done = _on_own_connection(lambda: erasure.erase_user(_owner(who), actor=actor, reason=reason))
    receipt: dict[str, Any] = json.loads(encode(done.receipt()))
    return receipt


def export(who: Identity, out: str | os.PathLike[str] | IO[bytes], *, actor: str, reason: str) -> None:
    actor, reason = _text("actor", actor), _text("reason", reason)

    def chunks() -> Iterator[bytes]:
        return export_user(_owner(who), actor=actor, reason=reason)

    if isinstance(out, str | os.PathLike):
        saving.save(Path(out), partial(_on_own_connection, chunks))
    elif isinstance(out, io.TextIOBase) or not hasattr(out, "write"):
        raise TypeError("`out` must be a path, or a file that is open for writing bytes.")
    else:
        for chunk in _on_own_connection(chunks):
            out.write(chunk)


def _text(name: str, value: object) -> str:
    if not isinstance(value, str | Promise):
        raise TypeError(f"`{name}` must be a str, and is of type {type(value).__name__}.")
    return str(value)


def _owner(who: Identity) -> Owner:
    gate.require()
    tenant = Tenant.objects.filter(name=who.tenant).first() if TENANT_NAME.match(who.tenant) else None
    if tenant is None:
        raise unknown_user()
    return users.find(tenant, who.user_id or "").as_owner()


def _on_own_connection(work: Callable[[], Result]) -> Result:
    """The caller's transaction would keep the audit chain locked, and might roll its entry back."""

    def work_and_close() -> Result:
        try:
            return work()
        finally:
            connections.close_all()

    refuse_on_a_loop("Run it with `await asyncio.to_thread(...)`.")
    refuse_under_write_lock()
    with ThreadPoolExecutor(1, "agenthost-operator") as thread:
        return thread.submit(work_and_close).result()
