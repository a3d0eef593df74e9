"""The one way to agenthost's database, whichever alias `AGENTHOST_DATABASE` names.

Django's own `connection` and `transaction` mean the default alias, so ruff refuses them elsewhere.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.connection import ConnectionProxy

from sessions_app.conf import conf

View = TypeVar("View", bound=Callable[..., Any])
DEFAULT = DEFAULT_DB_ALIAS


def alias() -> str:
    return conf().database


def is_separate() -> bool:
    return conf().database != DEFAULT


def current() -> BaseDatabaseWrapper:
    """This thread's connection itself, for code that keeps it or hands it to another thread."""
    return connections[conf().database]


class _Proxy(ConnectionProxy):  # type: ignore[type-arg]
    @property
    def _alias(self) -> str:
        return conf().database  # Not at import, when there may be no settings yet.

    def __getattr__(self, name: str) -> Any:
        return getattr(connections[conf().database], name)  # One call less, on a turn's path.


connection = cast(BaseDatabaseWrapper, _Proxy(connections, ""))


def block() -> transaction.Atomic:
    """Django's `atomic()`: a savepoint inside a transaction. To open one, prefer `scopes.atomic()`."""
    return transaction.atomic(conf().database)


def on_commit(work: Callable[[], object], *, robust: bool = False) -> None:
    current().on_commit(work, robust)


def outside_transactions(view: View) -> View:
    """Keep ATOMIC_REQUESTS, of any alias, off a view. Ours open short transactions of their own."""
    for name in connections:
        view = transaction.non_atomic_requests(name)(view)
    return view
