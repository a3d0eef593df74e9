"""The project's own names for its accounts. They are read for each page, and never stored."""

from collections.abc import Iterable, Iterator
from typing import Any

from django.contrib.auth import get_user_model
from django.core.exceptions import FieldDoesNotExist
from django.db.models import Model, Q, QuerySet

from agenthost.api import accounts
from sessions_app.models import DEFAULT_TENANT, EndUser
from sessions_app.scopes import across_users

# Of accounts whose names match a search. Many may never have run a turn.
MAX_MATCHES = 1000


def show(*values: Any) -> None:
    """Name each end user in these rows, lists and dicts, or loaded with them. All share two queries."""
    if not accounts.are_users():
        return
    users = [user for user in _users_in(values, set()) if user.account_name is None]
    keys = {user.user_id: accounts.key_of(user.user_id) for user in users}
    wanted = [key for key in keys.values() if key is not None]
    model: Any = get_user_model()
    found = dict(model._base_manager.filter(pk__in=wanted).values_list("pk", model.USERNAME_FIELD))
    named: set[int] = set()
    if found:
        with across_users():
            own = EndUser.objects.filter(_among_accounts(), id__in=[user.id for user in users])
            named.update(own.values_list("id", flat=True))
    for user in users:
        user.account_name = str(found.get(keys[user.user_id]) or "") if user.id in named else ""


def matching(term: str, lookup: str = "iexact") -> Q:
    """A condition for the end users whose account has this name or e-mail address, in any letter case."""
    if not accounts.are_users() or "\0" in term:
        return Q(id__in=[])
    model: Any = get_user_model()
    either = Q(*[(f"{name}__{lookup}", term) for name in _searched(model)], pk__in=[], _connector=Q.OR)
    keys = model._base_manager.filter(either).order_by(model.USERNAME_FIELD).values_list("pk", flat=True)
    user_ids = [accounts.user_id_of(key) for key in keys[:MAX_MATCHES]]
    return Q(user_id__in=user_ids) & _among_accounts()


def _among_accounts() -> Q:
    """Someone who is being erased may have left their id to a new account."""
    return Q(tenant__name=DEFAULT_TENANT, erasing=False)


def _searched(model: Any) -> Iterator[str]:
    for name in {model.USERNAME_FIELD, getattr(model, "EMAIL_FIELD", "email")}:
        try:
            if not model._meta.get_field(name).is_relation:
                yield name
        except FieldDoesNotExist:
            continue


def _users_in(values: Iterable[Any], seen: set[int]) -> Iterator[EndUser]:
    for value in values:
        if id(value) in seen:
            continue
        if isinstance(value, EndUser):
            seen.add(id(value))
            yield value
        elif isinstance(value, Model):
            seen.add(id(value))
            # The second covers what a page has added to the row, such as an audit entry's user.
            added = [one for one in vars(value).values() if isinstance(one, Model)]
            yield from _users_in([*value._state.fields_cache.values(), *added], seen)
        elif isinstance(value, dict):
            yield from _users_in(value.values(), seen)
        elif isinstance(value, list | tuple) or (isinstance(value, QuerySet) and value.query.is_sliced):
            yield from _users_in(value, seen)
