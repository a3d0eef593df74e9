"""What a process does before it serves or works."""

import os

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db.migrations.recorder import MigrationRecorder

from agenthost.agents import registry
from agenthost.runtime.schema import missing_migrations, refuse_if_upgraded
from agenthost.server.loading import load_configured_agents
from sessions_app import keyring
from sessions_app.conf import forget_conf
from sessions_app.database import connection
from sessions_app.migrating import migrating


def is_standalone() -> bool:
    """False when the apps are mounted in another project, whose migrations and accounts are its own."""
    return bool(settings.ROOT_URLCONF == "agenthost.urls")


def prepare_database(*, create: bool = False, upgrade: bool = False) -> bool:
    """Check the secret. False if the database still needs `migrate`.

    Our own SQLite file may be set up first. Only `serve` upgrades one, since a host may be running on it.
    """
    refuse_if_upgraded()
    if connection.vendor == "sqlite" and is_standalone() and (create or upgrade) and missing_migrations():
        with migrating():
            if upgrade or not MigrationRecorder(connection).has_table():
                call_command("migrate", verbosity=0)
    if missing_migrations():
        return False
    keyring.check_secret()
    return True


def use_agents(target: str | None) -> None:
    """Load the agents, and have child processes load the same ones."""
    if target:
        os.environ["AGENTHOST_AGENTS"] = settings.AGENTHOST_AGENTS = target
        forget_conf()
    load_configured_agents()
    if not registry.agents:
        raise ImproperlyConfigured("Hosted mode has no demo agents. Name a file, or set AGENTHOST_AGENTS.")
