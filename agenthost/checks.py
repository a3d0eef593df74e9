"""System checks for settings that would otherwise fail at the first request, or weaken isolation unseen."""

from collections.abc import Iterator
from typing import Any

from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import OperationalError, connection
from django.utils.module_loading import import_string

from agenthost.webhooks import addresses
from sessions_app import isolation
from sessions_app.conf import conf, setting_name
from sessions_app.ledger import store as ledger


@checks.register("agenthost")
def check_settings(**_: Any) -> list[checks.CheckMessage]:
    return [checks.Error(cause, hint=cure, id=f"agenthost.{id_}") for id_, cause, cure in _problems()]


@checks.register("agenthost", deploy=True)
def check_database_role(**_: Any) -> list[checks.CheckMessage]:
    try:
        found = isolation.problems()
    except OperationalError:
        cause = "The database does not answer, so its role was not checked."
        return [checks.Warning(cause, hint="Check DATABASE_URL and the server.", id="agenthost.W002")]
    return [checks.Error(problem, id="agenthost.E005") for problem in found]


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
    try:
        ledger.configured()
    except ImproperlyConfigured as error:
        yield "E006", str(error), "See docs/backups.md."
    for entry in conf().webhook_private_hosts:
        try:
            addresses.allowance(entry)
        except ValueError:
            cure = "List names, addresses or networks, such as hooks.internal, 127.0.0.1:9000 or 10.1.0.0/16."
            yield "E007", f"AGENTHOST_WEBHOOK_PRIVATE_HOSTS has {entry!r}, which is not a host.", cure
    options = connection.settings_dict["OPTIONS"]
    if connection.vendor == "sqlite" and options.get("transaction_mode", "").upper() != "IMMEDIATE":
        cure = 'Add "transaction_mode": "IMMEDIATE" to the OPTIONS of the default database.'
        yield "E003", "On SQLite, agenthost needs transactions that take the write lock at once.", cure
    if connection.vendor not in ("sqlite", "postgresql"):
        yield "E004", f"agenthost cannot store its data in {connection.vendor}.", "Use PostgreSQL or SQLite."
