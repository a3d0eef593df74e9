"""Writes a file that only its owner can read, and that is either whole or absent."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agenthost.transfer.errors import TransferError


@contextmanager
def beside(path: Path) -> Iterator[Path]:
    """An empty draft of `path`. Its folder has a fixed name, so the next run clears what a kill left."""
    folder = path.with_name(f".{path.name}.draft")
    folder.mkdir(0o700, exist_ok=True)
    if folder.is_symlink() or folder.stat().st_uid != os.geteuid():
        raise TransferError(f"{folder} is in the way, and is not this user's folder. Remove it.")
    with (folder / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TransferError(f"Another command is writing {path}. Wait for it to end.") from None
        try:
            for left in folder.glob("draft*"):
                left.unlink()
            (draft := folder / "draft").touch(0o600)
            yield draft
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def publish(draft: Path, path: Path) -> None:
    sync(draft)
    draft.replace(path)
    sync(path.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
