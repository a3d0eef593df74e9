"""From a caller's names to their row."""

from django.db import IntegrityError, OperationalError

from sessions_app import codec, keyring
from sessions_app.database import block, connection
from sessions_app.models import EndUser, Tenant, UserData
from sessions_app.scopes import Owner, set_local
from sessions_app.sql import rows, turn_path
from sessions_app.stores import kept_suspensions

# What `of_row` reads, for `only()`.
FIELDS = ("end_user__user_id", "end_user__data_key", "end_user__tenant__name")


def find(tenant: str, user_id: str, *, lock: bool = False) -> EndUser | None:
    """The caller's row, with its tenant. If there is one, the transaction has now entered it.

    `lock` makes an erasure or a hold wait for this transaction, and the reverse.
    """
    set_local("caller", f"{tenant}/{user_id}", with_next=True)
    return turn_path.user_named(tenant, user_id, lock=lock)


def find_or_create(tenant: str, user_id: str) -> EndUser:
    """Like `find` with its lock, for a caller who may be new. One who was erased stays suspended."""
    while (user := find(tenant, user_id, lock=True)) is None:
        keys, user = keyring.load(), rows.unsaved(EndUser)
        tenant_was_suspended, user.suspended = kept_suspensions.covering(keys, tenant, user_id)
        user.user_id, user.data_key = user_id, codec.new_user_key(keys, tenant, user_id)
        try:
            with block():
                user.tenant_id = turn_path.tenant_id(tenant) or (
                    Tenant.objects.get_or_create({"suspended": tenant_was_suspended}, name=tenant)[0].id
                )
                rows.insert(user)
        except IntegrityError:
            if connection.needs_rollback:  # Django hides why it could not go back to the savepoint.
                raise OperationalError("the connection is lost") from None
            if find(tenant, user_id) is None:  # Otherwise another request has just made it.
                raise
    return user


def lock(owner: Owner) -> EndUser | None:
    """Lock the owner's row, which comes before any other lock. None once they are erased."""
    return turn_path.locked_user(owner)


def of_row(row: UserData) -> Owner:
    """The owner of a row that a sweep loaded with `select_related("end_user__tenant")`."""
    return row.end_user.as_owner()
