"""Which end user a project's account is, under AGENTHOST_IDENTITY=django, and that nobody else is."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.db import InterfaceError, OperationalError, router

from agenthost.agents.turn import Identity
from agenthost.api import headers, issuers, providers
from agenthost.runtime import threads
from sessions_app import outages
from sessions_app.models import DEFAULT_TENANT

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


def kept_apart(identity: Identity, provider: str) -> Identity:
    """Another provider's user, under a prefix if their id could be an account's, now or later."""
    if identity.user_id and _is_among_accounts(identity) and key_of(identity.user_id) is not None:
        return replace(identity, user_id=issuers.qualified(provider, identity.user_id))
    return identity


def from_python(identity: Identity) -> Identity:
    """A primary key that is no valid id stands for its account, unless it spells another provider's user."""
    given = identity.user_id or ""
    if not (given.strip(".") and _is_among_accounts(identity)) or issuers.is_qualified(given):
        return identity
    return identity if key_of(user_id := user_id_of(given)) is None else replace(identity, user_id=user_id)


async def clear_for_reuse(identity: Identity) -> None:
    if identity.user_id and _is_among_accounts(identity) and key_of(identity.user_id) is not None:
        try:
            await asyncio.wrap_future(threads.for_sign_in(clear_id_for_reuse, identity.user_id))
        except (OperationalError, InterfaceError) as error:
            raise outages.unavailable(error) from error


def clear_id_for_reuse(user_id: str) -> None:
    """A deleted account's data may still be there, if its process died before the erasure."""
    from agenthost.governance import accounts  # Late, since agenthost.testing does not install this app.

    model = get_user_model()
    its_account = model._base_manager.using(router.db_for_write(model)).filter(pk=key_of(user_id))
    accounts.clear_for_reuse(user_id, its_account.exists)


def _is_among_accounts(identity: Identity) -> bool:
    return identity.tenant == DEFAULT_TENANT and are_users()
