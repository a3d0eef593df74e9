"""The `agenthost` command, which is also `manage.py`."""

import os
import sys

from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line
from django.db import OperationalError


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "agenthost.settings")
    try:
        # Django would swallow an error in the settings, and report an unknown command instead.
        __import__(os.environ["DJANGO_SETTINGS_MODULE"])
        execute_from_command_line(["agenthost", *sys.argv[1:]])
    except ImproperlyConfigured as error:
        sys.exit(f"agenthost: {error}")
    except OperationalError as error:
        sys.exit(f"agenthost: The database failed. Check DATABASE_URL and the server. It said: {error}")
