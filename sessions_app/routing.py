"""Sends agenthost's models to its database, and keeps the project's out of one that is agenthost's own."""

from collections.abc import Iterable
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.signals import setting_changed
from django.db import connections, router
from django.db.models import Model

from sessions_app import database_urls
from sessions_app.database import alias, is_separate

OWN_APPS = ("agenthost", "checkpoints_app", "sessions_app")
# It has to commit with the deletion of an account, so it lives with the accounts.
_WITH_THE_ACCOUNTS = "deletedaccount"


def is_own(model: type[Model] | Model) -> bool:
    """Whether its table is in agenthost's database."""
    return model._meta.app_label in OWN_APPS and model._meta.model_name != _WITH_THE_ACCOUNTS


def own_models() -> list[type[Model]]:
    return [model for model in apps.get_models(include_auto_created=True) if is_own(model)]


class Router:
    def db_for_read(self, model: type[Model], **hints: Any) -> str | None:
        if is_own(model):
            return alias()
        if model._meta.app_label in OWN_APPS:
            return _alias_of_accounts()
        # Django would look for a grant's account in the grant's database.
        return router.db_for_write(model) if is_own(hints.get("instance") or model) else None

    db_for_write = db_for_read

    def allow_relation(self, one: Model, other: Model, **_: Any) -> bool | None:
        return True if is_own(one) or is_own(other) else None

    def allow_migrate(self, db: str, app_label: str, model_name: str | None = None, **_: Any) -> bool | None:
        if app_label in OWN_APPS:
            return db == (_alias_of_accounts() if model_name == _WITH_THE_ACCOUNTS else alias())
        if db == alias() and is_separate():
            its_models = (model for model in apps.get_models() if model._meta.app_label == app_label)
            return None if _project_keeps_any_here(its_models) else False
        return None


def install() -> None:
    """So that the setting is all that a project needs."""
    _put_first()
    setting_changed.connect(_put_first)
    if is_separate() and alias() in connections.settings:
        _complete(connections.settings[alias()])


def _put_first(setting: str = "DATABASE_ROUTERS", **_: Any) -> None:
    """Ahead of the project's routers, which may send every read to a replica."""
    if setting == "DATABASE_ROUTERS":
        router.routers = [Router(), *(one for one in router.routers if not isinstance(one, Router))]


def _complete(database: dict[str, Any]) -> None:
    """An alias that is agenthost's alone gets the standalone service's options, where it has none."""
    if _project_keeps_any_here(apps.get_models()):
        return
    # Often copied from the default alias. Each of the project's pages would hold a transaction here.
    database["ATOMIC_REQUESTS"] = False
    if database["ENGINE"].endswith("sqlite3"):
        database["OPTIONS"] = database_urls.SQLITE_OPTIONS | database["OPTIONS"]
    elif database["ENGINE"].endswith("postgresql"):
        database["OPTIONS"] = database_urls.POSTGRESQL_OPTIONS | database["OPTIONS"]


def _project_keeps_any_here(models: Iterable[type[Model]]) -> bool:
    return any(router.db_for_write(one) == alias() for one in models if one._meta.app_label not in OWN_APPS)


def _alias_of_accounts() -> str:
    return router.db_for_write(apps.get_model(settings.AUTH_USER_MODEL))
