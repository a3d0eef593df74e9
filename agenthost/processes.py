"""How processes on one machine take turns at set-up, and end with the `serve` that started them."""

import fcntl
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_PARENT = "AGENTHOST_PARENT_PID"


@contextmanager
def setting_up(file: str | Path) -> Iterator[None]:
    """Let one process at a time prepare a SQLite file, or those that start together would all try."""
    with Path(f"{file}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def adopt_children() -> None:
    """Have the processes that this one starts end with it."""
    exit_with_parent()
    os.environ[_PARENT] = str(os.getpid())
    # uvicorn raises the signal again once it has shut down. Unwinding then stops the children.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))


def exit_with_parent() -> None:
    """In a child of `serve`, stop at once when `serve` is gone, as if killed with it."""
    parent = int(os.environ.get(_PARENT, 0))

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if parent and parent != os.getpid():
        del os.environ[_PARENT]
        threading.Thread(target=watch, name="agenthost-parent", daemon=True).start()


@contextmanager
def child(*arguments: str, patience: float, stop_with: int = signal.SIGTERM) -> Iterator[None]:
    """Run another agenthost command for the length of the block."""
    process = subprocess.Popen([sys.executable, "-m", "agenthost", *arguments], stdin=subprocess.DEVNULL)
    try:
        yield
    finally:
        process.send_signal(stop_with)
        try:
            process.wait(patience)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
