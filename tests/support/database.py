"""Looking into the test database, and emptying it."""

from django.apps import apps
from django.db import connection
from django.test import override_settings

from agenthost.governance import pruning
from agenthost.runtime import refusals
from sessions_app import budget
from sessions_app.models import DEFAULT_TENANT, Tenant
from sessions_app.scopes import across_users
from sessions_app.stores import keys

_MADE_BY_MIGRATE = {"sessions_app_sealkey", "django_content_type", "auth_permission"}


def empty_database():
    tables = {model._meta.db_table for model in apps.get_models(include_auto_created=True)}
    tables &= set(connection.introspection.table_names())
    with across_users(write=True), connection.cursor() as cursor:
        for table in sorted(tables - _MADE_BY_MIGRATE):
            cursor.execute(f"DELETE FROM {table}")
        Tenant.objects.create(name=DEFAULT_TENANT)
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


def everything_stored():
    """Every value in every table, as bytes, to search for what should be gone."""
    with across_users(), connection.cursor() as cursor:
        found = []
        for table in connection.introspection.table_names():
            cursor.execute(f"SELECT * FROM {table}")
            values = (value for row in cursor.fetchall() for value in row)
            found += [value if isinstance(value, bytes) else str(value).encode() for value in values]
    return b"\n".join(found)
