"""The `agenthost` command, which is also `manage.py`."""

import atexit
import gc
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata

from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line
from django.db import OperationalError

from agenthost import environment

SETTINGS = "agenthost.settings"
_CREATING = ("serve", "worker", "beat", "migrate", "demo", "restore")
_NEEDING_NO_DATABASE = ("help", "check", "makemigrations", "sqlmigrate")


def main() -> None:
    if sys.argv[1:2] in (["version"], ["--version"]):  # Django would give its own.
        print(metadata.version("agenthost"))
        return
    settings = os.environ.setdefault("DJANGO_SETTINGS_MODULE", SETTINGS)
    # Imports make many objects and little garbage. Searching them took a quarter of a short command's time.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    try:
        with _existing_database(sys.argv[1:] if settings == SETTINGS else None):
            # Django would swallow an error in the settings, and report an unknown command instead.
            __import__(settings)
            execute_from_command_line(["agenthost", *sys.argv[1:]])
    except ImproperlyConfigured as error:
        sys.exit(f"agenthost: {error}")
    except OperationalError as error:
        sys.exit(f"agenthost: The database failed. Check DATABASE_URL and the server. It said: {error}")


@contextmanager
def _existing_database(arguments: list[str] | None) -> Iterator[None]:
    """Keep a command that was run in the wrong place from making an empty database, and succeeding on it."""
    file = None if arguments is None else environment.sqlite_file()
    if arguments is None or file is None or (file.is_file() and file.stat().st_size):
        yield
    elif not arguments or arguments[0] in _NEEDING_NO_DATABASE or {"-h", "--help"} & set(arguments):
        with tempfile.TemporaryDirectory() as folder:
            os.environ.update(AGENTHOST_DATA_DIR=folder, DATABASE_URL="")
            yield
    elif arguments[0] in _CREATING:
        yield
    else:
        raise ImproperlyConfigured(
            f"There is no database at {file}. Name yours with DATABASE_URL or AGENTHOST_DATA_DIR, or make a "
            "new one with `agenthost migrate`."
        )
