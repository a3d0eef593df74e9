"""Writes an export to a file that only its owner can read, and that is either whole or absent."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path


class NotAFile(OSError):
    """The path names a folder or a device, which must not be replaced."""


def save(path: Path, export: Callable[[], Iterator[bytes]]) -> None:
    """`export` is called only once there is somewhere to write, since calling it is audited."""
    if path.exists() and not path.is_file():
        raise NotAFile(f"{path} is not a regular file.")
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, "draft")
        draft.touch(0o600)
        with draft.open("wb") as file:
            file.writelines(export())
        draft.replace(path)
