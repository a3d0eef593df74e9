"""Hears that one of the project's accounts is deleted, and has its roles and its data removed."""

import logging
import threading
from typing import Any

from django.apps import apps
from django.contrib.auth import get_user_model
from django.db import connections
from django.db.models.signals import class_prepared, post_delete

from agenthost.api import accounts, headers
from agenthost.models import Grant
from sessions_app.database import alias

logger = logging.getLogger(__name__)
# How long a deletion waits for its erasure, which then goes on without it.
WAIT_SECONDS = 10
_thread = threading.local()


def listen() -> None:
    """For each class, since a proxy sends signals as itself. Listening to all would slow every deletion."""
    for model in apps.get_models():
        _listen_to(model)
    class_prepared.connect(_listen_to)


def _listen_to(sender: Any, **_: Any) -> None:
    if sender._meta.concrete_model is get_user_model()._meta.concrete_model:
        post_delete.connect(_note, sender)
        post_delete.connect(_forget_roles, sender)


def _forget_roles(instance: Any, using: str, **_: Any) -> None:
    """Staff or not, since an operator who leaves is often demoted first."""
    if using == alias():
        Grant.objects.filter(account_id=instance.pk).delete()
    else:
        _thread.may_have_roles = True
        # Robust, so that the project can delete an account while agenthost's database is down.
        connections[using].on_commit(_forget_roles_after_commit, robust=True)


def _forget_roles_after_commit() -> None:
    from agenthost.governance.roles import forget_deleted_accounts

    if vars(_thread).pop("may_have_roles", False):  # Once for all of a transaction's deletions.
        forget_deleted_accounts()


def _note(instance: Any, using: str, **_: Any) -> None:
    if not accounts.are_users():
        return
    from agenthost.governance.accounts import note_deletion  # Late, to keep a project's start quick.

    user_id = accounts.user_id_of(instance._meta.pk.to_python(instance.pk))
    if len(user_id) <= headers.MAX_USER_ID:  # A longer one was never served.
        note_deletion(user_id, using)
        _thread.has_notes = True
        connections[using].on_commit(_after_commit, robust=True)


def _after_commit() -> None:
    """Once for all of a transaction's notes. On a thread, so that an outage cannot hang the project."""
    if vars(_thread).pop("has_notes", False):
        erasing = threading.Thread(target=_erase, name="agenthost-accounts", daemon=True)
        erasing.start()
        erasing.join(WAIT_SECONDS)
        if erasing.is_alive():
            logger.warning(
                "Deleted accounts' data is still being erased. If this process ends, a prune goes on."
            )


def _erase() -> None:
    from agenthost.governance.accounts import erase_noted

    try:
        erase_noted()
    except Exception as error:
        logger.error("A deleted account's data is not erased yet. The next prune does that.", exc_info=error)
    finally:
        connections.close_all()
