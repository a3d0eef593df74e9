"""Agents that would harm a process of their own. The message names a folder for marks."""

import ctypes
import os
import threading
from pathlib import Path

import agenthost


@agenthost.agent("stuck")
def stuck(turn):
    Path(turn.text, "entered").touch()
    threading.Event().wait()


@agenthost.agent("hog")
async def hog(turn):
    ctypes.PyDLL(None).sleep(int(turn.text))  # PyDLL keeps the GIL.
    yield str(os.getpid())
