"""A host that keeps large files in a storage, as docs/files.md shows."""

import os

from agenthost.settings import *  # noqa: F403

STORAGES = {
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
    "files": {
        "BACKEND": "django.core.files.storage.FileSystemStorage",
        "OPTIONS": {"location": os.environ["STORAGE"]},
    },
}
AGENTHOST_FILE_STORAGE = "files"
