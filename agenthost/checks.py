"""System checks for settings that would otherwise fail at the first request, or weaken isolation unseen."""

from collections.abc import Iterator
from typing import Any

from django.core import checks
from django.db import OperationalError, connection
from django.utils.module_loading import import_string

from sessions_app.conf import conf, setting_name


@checks.register("agenthost")
def check_settings(**_: Any) -> list[checks.CheckMessage]:
    return [checks.Error(cause, hint=cure, id=f"agenthost.{id_}") for id_, cause, cure in _problems()]


@checks.register("agenthost", deploy=True)
def check_database_role(**_: Any) -> list[checks.CheckMessage]:
    if connection.vendor != "postgresql":
        return []
    try:
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT rolname FROM pg_roles WHERE rolname = current_user AND (rolsuper OR rolbypassrls)"
            )
            roles = cursor.fetchall()
            cursor.execute("SELECT current_setting('agenthost.across_users', true)")
            (escape,) = cursor.fetchone()
    except OperationalError:
        cause = "The database does not answer, so its role was not checked."
        return [checks.Warning(cause, hint="Check DATABASE_URL and the server.", id="agenthost.W002")]
    found: list[checks.CheckMessage] = []
    if escape == "on":
        cause = "Every connection starts with agenthost.across_users=on, which bypasses row-level security."
        found.append(checks.Warning(cause, hint="Set PGOPTIONS only for backups.", id="agenthost.W003"))
    for (role,) in roles:
        cause = f"The PostgreSQL role {role} bypasses row-level security."
        cure = "Connect as a role that is NOSUPERUSER and NOBYPASSRLS, and that owns the database."
        found.append(checks.Warning(cause, hint=cure, id="agenthost.W001"))
    return found


def _problems() -> Iterator[tuple[str, str, str]]:
    identity = conf().identity
    if identity == "jwt":
        for field in ("jwt_issuer", "jwt_audience", "jwt_jwks_url"):
            if not getattr(conf(), field):
                yield (
                    "E001",
                    f"jwt identity needs {setting_name(field)}.",
                    "Set it from your identity provider.",
                )
    elif identity not in ("", "api_key", "platform"):
        try:
            import_string(identity)
        except ImportError as error:
            cure = "Use api_key, jwt, platform, or the dotted path of a provider."
            yield "E002", f"AGENTHOST_IDENTITY cannot be imported: {error}", cure
    options = connection.settings_dict["OPTIONS"]
    if connection.vendor == "sqlite" and options.get("transaction_mode", "").upper() != "IMMEDIATE":
        cure = 'Add "transaction_mode": "IMMEDIATE" to the OPTIONS of the default database.'
        yield "E003", "On SQLite, agenthost needs transactions that take the write lock at once.", cure
    if connection.vendor not in ("sqlite", "postgresql"):
        yield "E004", f"agenthost cannot store its data in {connection.vendor}.", "Use PostgreSQL or SQLite."
