"""Which end user a project's account is, under AGENTHOST_IDENTITY=django, and that nobody else is."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote
from uuid import UUID

from asgiref.sync import async_to_sync
from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.db import Error, router
from django.db.models import DateTimeField, QuerySet

from agenthost.agents.turn import Identity
from agenthost.api import headers, issuers, providers
from agenthost.protocol.errors import ApiError
from agenthost.runtime import threads
from sessions_app import clock, db, outages
from sessions_app.models import DEFAULT_TENANT
from sessions_app.stores import owners

Result = TypeVar("Result")
_JOINED = "date_joined"
_PREFIX = f"{providers.DJANGO}\\"


def are_users() -> bool:
    return providers.DJANGO in providers.names()


def user_id_of(key: object) -> str:
    """A primary key's text, which is what `agenthost.run(user=account.pk)` gives too."""
    text = str(key)
    return issuers.qualified(providers.DJANGO, text) if headers.user_id_fault(text) else text


def key_of(user_id: str) -> Any:
    """The primary key of the account that has or would have this id. None if no account could."""
    text = unquote(user_id.removeprefix(_PREFIX)) if user_id.startswith(_PREFIX) else user_id
    with suppress(ValidationError):
        key = get_user_model()._meta.pk.to_python(text)
        if user_id_of(key) == user_id and not (isinstance(key, int) and abs(key) >= 2**63):
            return key
    return None


async def kept_apart(identity: Identity, provider: str) -> Identity:
    """Another provider's user, under a prefix if their id could be an account's, now or later."""
    user_id = identity.user_id
    if not (user_id and _is_among_accounts(identity)) or (key := key_of(user_id)) is None:
        return identity
    # No later account gets a UUID by chance, and many issuers' users have data under one.
    if isinstance(key, UUID) and not await on_a_thread(_is_or_was_an_account, user_id):
        return identity
    return replace(identity, user_id=issuers.qualified(provider, user_id))


def from_python(identity: Identity) -> Identity:
    """A primary key that is no valid id stands for its account, unless it spells another provider's user."""
    given = identity.user_id or ""
    if not (given.strip(".") and _is_among_accounts(identity)) or issuers.is_qualified(given):
        return identity
    return identity if key_of(user_id := user_id_of(given)) is None else replace(identity, user_id=user_id)


async def clear_for_reuse(identity: Identity) -> None:
    if identity.user_id and _is_among_accounts(identity) and key_of(identity.user_id) is not None:
        await on_a_thread(clear_id_for_reuse, identity.user_id)


def clear_id_for_reuse(user_id: str) -> None:
    """Blocks. A deleted account's data may still be there, if its process died before the erasure."""
    from agenthost.governance import accounts  # Late, since agenthost.testing does not install this app.

    accounts.clear_for_reuse(user_id, _account(user_id).exists)
    _refuse_older_data(user_id)


def _refuse_older_data(user_id: str) -> None:
    """Nothing tells us of a restore, a flush or raw SQL, after which a key may be given out again."""
    fields = get_user_model()._meta.concrete_fields
    if not any(one.name == _JOINED and isinstance(one, DateTimeField) and not one.auto_now for one in fields):
        return
    if not (joined := _account(user_id).values_list(_JOINED, flat=True).first()):
        return
    user = async_to_sync(db.read)(partial(owners.find, DEFAULT_TENANT, user_id))
    if user and not user.erasing and user.created_at < joined - clock.TOLERANCE:
        message = (
            "The data under this account's id is older than the account, so it may be somebody else's. "
            f"An operator must erase it, or set the account's {_JOINED} to an earlier time."
        )
        raise ApiError(409, "user_id_reused", message)


def _is_or_was_an_account(user_id: str) -> bool:
    from agenthost.governance import accounts

    return _account(user_id).exists() or accounts.was_deleted(user_id)


def _account(user_id: str) -> QuerySet[Any]:
    model = get_user_model()
    return model._base_manager.using(router.db_for_write(model)).filter(pk=key_of(user_id))


async def on_a_thread(work: Callable[[Any], Result], argument: Any) -> Result:
    """For a step of identification that may query the project's database."""
    try:
        return await asyncio.wrap_future(threads.for_sign_in(work, argument))
    except Error as error:
        if outages.is_outage(error):
            raise outages.unavailable(error) from error
        raise


def _is_among_accounts(identity: Identity) -> bool:
    return identity.tenant == DEFAULT_TENANT and are_users()
