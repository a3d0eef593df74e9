"""A wrong clock for one process, through libfaketime. The machine's own is never changed."""

import os
from pathlib import Path

import pytest

YEAR = 365 * 24 * 3600
# libfaketime 0.9.10 shifts the monotonic deadline that `time.sleep` gives it, which then fails with EINVAL.
SITECUSTOMIZE = """\
import select, time

def sleep(seconds):
    select.select([], [], [], seconds)

time.sleep = sleep
"""


def need_libfaketime():
    """The library's path. Without it the test is skipped, except in CI, where it fails."""
    if not (found := sorted(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("libfaketime is not installed")
    return found[0]


class Clock:
    """The time of day for the processes that are started with `env`. Their monotonic clock stays true."""

    def __init__(self, folder, offset=0):
        """`folder` is made for this clock alone."""
        folder.mkdir()
        (folder / "sitecustomize.py").write_text(SITECUSTOMIZE)
        self.file = folder / "offset"
        self.env = {
            "LD_PRELOAD": str(need_libfaketime()),
            "FAKETIME_TIMESTAMP_FILE": str(self.file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")])),
        }
        self.set(offset)

    def set(self, offset):
        """Put the clock `offset` seconds ahead of the true time, at once, in running processes too."""
        # Renamed into place, so that no process reads half of it.
        draft = self.file.with_suffix(".new")
        draft.write_text(f"{offset:+}\n")
        draft.replace(self.file)
