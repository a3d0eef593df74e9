"""Looking into the test database, and emptying it."""

from datetime import timedelta

from django.apps import apps
from django.db import connection
from django.test import override_settings

from agenthost.governance import pruning
from agenthost.runtime import leases, refusals
from checkpoints_app import store as checkpoints
from checkpoints_app.models import Checkpoint
from sessions_app import budget, clock, clock_jumps, codec, keyring
from sessions_app.models import DEFAULT_TENANT, ClockMark, EncryptedField, EndUser, Tenant, Turn
from sessions_app.scopes import across_users, snapshot
from sessions_app.stores import keys, owners
from sessions_app.stores.deletion import user_data_models

_MADE_BY_MIGRATE = {"django_content_type", "auth_permission"}


def empty_database():
    tables = {model._meta.db_table for model in apps.get_models(include_auto_created=True)}
    tables &= set(connection.introspection.table_names())
    with across_users(write=True), connection.cursor() as cursor:
        for table in sorted(tables - _MADE_BY_MIGRATE):
            cursor.execute(f"DELETE FROM {table}")
        Tenant.objects.create(name=DEFAULT_TENANT)
        keyring.create_first_key()  # A new one, so the ledger takes this for another database.
    clock_jumps.check()
    forget_process_state()


def forget_process_state():
    refusals.forget()
    budget.forget()


def rows(model, **filters):
    with across_users():
        return list(model.objects.filter(**filters).order_by("pk"))


def change(model, values, **filters):
    with across_users(write=True):
        return model.objects.filter(**filters).update(**values)


def new_key(tenant=DEFAULT_TENANT, **options):
    return keys.create(Tenant.objects.get_or_create(name=tenant)[0], actor="test", **options)


def prune_now(**options):
    """Prune with no grace period."""
    with override_settings(AGENTHOST_PRUNE_GRACE_SECONDS=0, AGENTHOST_BATCH_PAUSE_SECONDS=0):
        return pruning.prune(**options)


def lose_lease():
    """As if the running turn's process had died. One transaction, so that no renewal comes in between."""
    with across_users(write=True):
        turn = Turn.objects.get(status="in_progress")
        owners.lock(owner := turn.end_user.as_owner())
        Turn.objects.filter(id=turn.id).update(lease_expires_at=clock.now() - timedelta(seconds=1))
        leases.reap(owner, turn.id)


def content(row, field):
    """An encrypted field's plain bytes."""
    with across_users():
        return codec.read(row.end_user.as_owner(), row, field)


def write_content(model, field, plain, **filters):
    """Encrypt `plain(row)` into many rows, such as those that bulk SQL has made."""
    after, statement = 0, f"UPDATE {model._meta.db_table} SET encrypted_{field} = %s WHERE id = %s"
    while True:
        with across_users(write=True):
            found = model.objects.filter(**filters).filter(id__gt=after).order_by("id")
            if not (page := list(found[:5000])):
                return
            users = EndUser.objects.select_related("tenant").in_bulk({row.end_user_id for row in page})
            by_id = {user.id: user.as_owner() for user in users.values()}
            values = [(codec.stored(by_id[row.end_user_id], row, field, plain(row)), row.id) for row in page]
            connection.cursor().executemany(statement, values)
        after = page[-1].id


def encrypted_fields(model):
    return [field.name for field in model._meta.fields if isinstance(field, EncryptedField)]


def raw_values():
    """Every value in every table, as bytes. The time is noted whatever a test does, so it is left out."""
    with across_users(), connection.cursor() as cursor:
        found = []
        for table in set(connection.introspection.table_names()) - {ClockMark._meta.db_table}:
            cursor.execute(f"SELECT * FROM {table}")
            values = (value for row in cursor.fetchall() for value in row)
            found += [value if isinstance(value, bytes) else str(value).encode() for value in values]
    return found


def everything_stored():
    """All that the host could read, decrypted, to search for what should be gone."""
    found = raw_values()
    with snapshot():
        for model in user_data_models():
            for row in model.objects.select_related("end_user__tenant").order_by("id"):
                found += [content(row, field) for field in encrypted_fields(model)]
                if model is Checkpoint:
                    found.append(checkpoints.load(row.end_user.as_owner(), row.session_id, row.position).data)
    return b"\n".join(found)
