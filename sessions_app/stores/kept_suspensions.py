"""The suspensions of erased users. Without a user id, that of an erased tenant."""

from django.db.models import QuerySet

from sessions_app import keyring
from sessions_app.models import KeptSuspension
from sessions_app.sql import turn_path


def of(tenant: str, user_id: str | None = None) -> QuerySet[KeptSuspension]:
    return KeptSuspension.objects.filter(digest=_digest(keyring.load(), tenant, user_id))


def in_any_tenant(user_id: str) -> QuerySet[KeptSuspension]:
    keys, tenants = keyring.load(), KeptSuspension.objects.values_list("tenant", flat=True).distinct()
    return KeptSuspension.objects.filter(digest__in=[_digest(keys, tenant, user_id) for tenant in tenants])


def covering(keys: keyring.Keys, tenant: str, user_id: str) -> tuple[bool, bool]:
    """Whether an erased tenant of this name was suspended, and whether an erased user with this id was."""
    whole, own = _digest(keys, tenant, None), _digest(keys, tenant, user_id)
    found = turn_path.kept_suspensions(whole, own)
    return whole in found, own in found


def keep(erasure: str, tenant: str, user_id: str | None = None) -> None:
    digest = _digest(keyring.load(), tenant, user_id)
    KeptSuspension.objects.update_or_create(digest=digest, defaults={"tenant": tenant, "erasure": erasure})


def _digest(keys: keyring.Keys, tenant: str, user_id: str | None) -> str:
    return keyring.derived_id(keys, "suspension", tenant, *([] if user_id is None else [user_id]))
