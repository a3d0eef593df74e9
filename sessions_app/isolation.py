"""Checks that PostgreSQL's row-level security applies to this connection."""

from django.core.exceptions import ImproperlyConfigured

from sessions_app.conf import conf
from sessions_app.database import connection
from sessions_app.models import EndUser
from sessions_app.stores.deletion import user_data_models

_SETTINGS = ("agenthost.across_users", "agenthost.end_user", "agenthost.caller")


class NotIsolated(ImproperlyConfigured):
    """Row-level security is off for this connection."""


def require() -> None:
    """Hosted mode does not run without it."""
    if conf().hosted and (found := problems()):
        raise NotIsolated(" ".join(found))


def problems() -> list[str]:
    """Each way round row-level security, with its cure."""
    if connection.vendor != "postgresql":
        return []
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT rolname FROM pg_roles WHERE rolname = current_user AND (rolsuper OR rolbypassrls)"
        )
        roles = [role for (role,) in cursor.fetchall()]
        cursor.execute(
            "SELECT name FROM unnest(%s::text[]) name WHERE current_setting(name, true) <> ''", [[*_SETTINGS]]
        )
        inherited = [name for (name,) in cursor.fetchall()]
        cursor.execute(
            "SELECT relname FROM pg_class WHERE NOT (relrowsecurity AND relforcerowsecurity)"
            " AND oid IN (SELECT to_regclass(name) FROM unnest(%s::text[]) name)",
            [_protected_tables()],
        )
        tables = [table for (table,) in cursor.fetchall()]
    return [
        *(
            f"The PostgreSQL role {role} bypasses row-level security. In DATABASE_URL, name a role that is "
            "NOSUPERUSER and NOBYPASSRLS and that owns the tables: see docs/deployment.md."
            for role in roles
        ),
        *(
            f"Every connection starts with {name} set, which bypasses row-level security. Take it out of "
            "PGOPTIONS, the options in DATABASE_URL, and the role's and the database's settings."
            for name in inherited
        ),
        *(
            f"Row-level security is off for {table}. Run: ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, "
            "FORCE ROW LEVEL SECURITY."
            for table in tables
        ),
    ]


def _protected_tables() -> list[str]:
    return [EndUser._meta.db_table, *(model._meta.db_table for model in user_data_models())]
