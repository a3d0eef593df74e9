"""How the processes of one `serve` are started, restarted and ended."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from prometheus_client.multiprocess import mark_process_dead

logger = logging.getLogger(__name__)

# After a drain: the time to end the turns that are left, and then to flush telemetry and exit.
CUTTING_OFF_SECONDS = 8
TIDYING_SECONDS = 3
_PARENT = "AGENTHOST_PARENT_PID"
_has_parent = threading.Event()
_children: set["_Child"] = set()


def adopt_children() -> None:
    """Have the processes that this one starts end with it."""
    exit_with_parent()
    os.environ[_PARENT] = str(os.getpid())


def exit_with_parent() -> None:
    """In a child of `serve`, stop at once when `serve` is gone, as if killed with it."""
    parent = int(os.environ.get(_PARENT, 0))

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if parent and parent != os.getpid():
        del os.environ[_PARENT]
        _has_parent.set()
        threading.Thread(target=watch, name="agenthost-parent", daemon=True).start()


def exit_if_restarted() -> None:
    """Give up a process whose event loop hangs, if `serve` will start another. Otherwise its probes fail."""
    if _has_parent.is_set():
        logger.error("The event loop is still blocked, and its turns are past their limits. Restarting.")
        os._exit(1)


def exit_within(seconds: float) -> None:
    """End this process by then, whatever a stuck thread, loop or broker connection is waiting for."""

    def wait_and_exit() -> None:
        time.sleep(seconds)
        for one in list(_children):
            one.stop()
            time.sleep(0.5)  # The main thread may have been waiting for it too, and now ends by itself.
        logger.warning("Exiting without the threads that are still busy.")
        os._exit(0)

    threading.Thread(target=wait_and_exit, name="agenthost-exit", daemon=True).start()


def signal_children(number: int) -> None:
    """Have them drain while this process does."""
    for one in list(_children):
        one.signal(number)


def pass_signals_to_children() -> None:
    """For a process with no event loop, whose handlers of SIGTERM and SIGINT someone else will replace."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing)

    def pass_on() -> None:
        while (number := os.read(reading, 1)[0]) not in (signal.SIGTERM, signal.SIGINT):
            pass
        signal_children(number)

    threading.Thread(target=pass_on, name="agenthost-signals", daemon=True).start()


@contextmanager
def child(
    *arguments: str, patience: float, stop_with: int = signal.SIGTERM, restart: bool = False
) -> Iterator[None]:
    """Run another agenthost command for the length of the block."""
    _children.add(one := _Child(arguments, patience, stop_with))
    if restart:
        threading.Thread(target=one.keep_running, name="agenthost-restarter", daemon=True).start()
    try:
        yield
    finally:
        one.stop()
        _children.discard(one)


class _Child:
    def __init__(self, arguments: tuple[str, ...], patience: float, stop_with: int) -> None:
        self._arguments, self._patience, self._stop_with = arguments, patience, stop_with
        # Reentrant, since a signal handler may run while its thread holds it.
        self._lock, self._stopping = threading.RLock(), False
        self._process = self._start()

    def keep_running(self) -> None:
        pause = 0.5
        while True:
            started, code = time.monotonic(), self._process.wait()
            # Its gauges would otherwise be shown for ever.
            if folder := os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
                with suppress(OSError):
                    mark_process_dead(self._process.pid, folder)
            pause = 1 if time.monotonic() - started > 60 else min(2 * pause, 30)
            time.sleep(pause)
            with self._lock:
                if self._stopping:
                    return
                logger.error("The %s ended with the code %d, and is restarted.", self._arguments[0], code)
                self._process = self._start()

    def signal(self, number: int) -> None:
        with self._lock:
            if not self._stopping:  # Celery takes a second signal for an order to stop at once.
                self._stopping = True
                self._process.send_signal(number)

    def stop(self) -> None:
        self.signal(self._stop_with)
        try:
            self._process.wait(self._patience)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _start(self) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            [sys.executable, "-m", "agenthost", *self._arguments], stdin=subprocess.DEVNULL
        )
