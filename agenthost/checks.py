"""System checks for settings that would otherwise fail at the first request, or weaken isolation unseen."""

from collections.abc import Iterator, Sequence
from typing import Any

from django.conf import settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import OperationalError
from django.utils.module_loading import import_string

from agenthost.api import issuers, providers
from agenthost.server.startup import is_standalone
from agenthost.webhooks import addresses
from sessions_app import isolation, placing
from sessions_app.conf import conf
from sessions_app.database import alias, connection, is_separate
from sessions_app.ledger import store as ledger


@checks.register("agenthost")
def check_settings(**_: Any) -> list[checks.CheckMessage]:
    return [checks.Error(cause, hint=cure, id=f"agenthost.{id_}") for id_, cause, cure in _problems()]


@checks.register(checks.Tags.database)
def check_tables(databases: Sequence[str] | None = None, **_: Any) -> list[checks.CheckMessage]:
    """For `migrate`. A test runner also runs it, and may have set up only some aliases."""
    found = placing.problem(databases or ()) if placing.is_configured(alias()) else None
    return [checks.Error(found, id="agenthost.E011")] if found else []


@checks.register("agenthost", deploy=True)
def check_dumps(**_: Any) -> list[checks.CheckMessage]:
    if is_standalone() or is_separate() or connection.vendor != "postgresql":
        return []
    cause = "agenthost's tables are in the project's database, where pg_dump fails for an ordinary role."
    return [checks.Warning(cause, hint="Set AGENTHOST_DATABASE: see docs/mounting.md.", id="agenthost.W003")]


@checks.register("agenthost", deploy=True)
def check_database_role(**_: Any) -> list[checks.CheckMessage]:
    if not placing.is_configured(alias()):
        return []
    try:
        found = isolation.problems()
    except OperationalError:
        cause = "The database does not answer, so its role was not checked."
        return [checks.Warning(cause, hint="Check DATABASE_URL and the server.", id="agenthost.W002")]
    return [checks.Error(problem, id="agenthost.E005") for problem in found]


def _identity_problems() -> Iterator[tuple[str, str, str]]:
    try:
        names = providers.names()
        if ("jwt" in names or conf().jwt_issuers) and not issuers.configured():
            cause = "jwt identity needs AGENTHOST_JWT_ISSUER or AGENTHOST_JWT_ISSUERS."
            yield "E001", cause, "Set it from your identity provider."
    except ImproperlyConfigured as error:
        yield "E001", str(error), "See docs/identity.md."
        return
    for name in names:
        if name not in providers.BUILT_IN:
            try:
                import_string(name)
            except ImportError as error:
                cure = "Use api_key, jwt, django, platform, or the dotted path of a provider."
                yield "E002", f"AGENTHOST_IDENTITY cannot be imported: {error}", cure


def _problems() -> Iterator[tuple[str, str, str]]:
    if not placing.is_configured(alias()):  # It is not shown, since it may be a URL with a password.
        cure = "Name a key of a mounting project's DATABASES. The standalone service takes DATABASE_URL."
        yield "E010", "AGENTHOST_DATABASE is not the alias of a database.", cure
        return
    yield from _identity_problems()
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
    if conf().file_storage and conf().file_storage not in settings.STORAGES:
        cause = f"AGENTHOST_FILE_STORAGE is {conf().file_storage!r}, which is no alias in STORAGES."
        yield "E020", cause, "See docs/files.md."
    options = connection.settings_dict["OPTIONS"]
    if connection.vendor == "sqlite" and options.get("transaction_mode", "").upper() != "IMMEDIATE":
        cure = f'Add "transaction_mode": "IMMEDIATE" to the OPTIONS of the {alias()} database.'
        yield "E003", "On SQLite, agenthost needs transactions that take the write lock at once.", cure
    if connection.vendor not in ("sqlite", "postgresql"):
        yield "E004", f"agenthost cannot store its data in {connection.vendor}.", "Use PostgreSQL or SQLite."
