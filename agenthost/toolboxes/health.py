"""Whether toolboxes answer at all. The probe has no caller, so it carries no token and no call id."""

import asyncio
import time
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from agenthost.agents.toolbox import Toolbox

# Anyone can ask for readiness, so probes are cached to spare the toolboxes.
FRESH_SECONDS = 10
PROBE_SECONDS = 5
# Kubernetes gives a readiness probe one second, and a slow toolbox must not use that up.
WAIT_SECONDS = 0.5

_probes: WeakKeyDictionary[Toolbox, tuple[float, asyncio.Task[str]]] = WeakKeyDictionary()


async def notes(toolboxes: Iterable[Toolbox]) -> list[str]:
    """A sentence for each toolbox that is down. It names no address."""
    probes = {toolbox: _recent_probe(toolbox) for toolbox in toolboxes}
    if running := [probe for probe in probes.values() if not probe.done()]:
        await asyncio.wait(running, timeout=WAIT_SECONDS)
    faults = {box: probe.result() if probe.done() else "is slow to answer" for box, probe in probes.items()}
    return [f"The toolbox {toolbox.label!r} {fault}." for toolbox, fault in faults.items() if fault]


def _recent_probe(toolbox: Toolbox) -> asyncio.Task[str]:
    started, probe = _probes.get(toolbox, (0.0, None))
    if probe is None or probe.cancelled() or time.monotonic() > started + FRESH_SECONDS:
        probe = asyncio.create_task(_fault_of(toolbox.url))
        _probes[toolbox] = time.monotonic(), probe
    return probe


async def _fault_of(url: str) -> str:
    from agenthost.toolboxes.session import http_client

    try:
        async with http_client(PROBE_SECONDS) as http:
            # This opens no stream and no MCP session. Even a 401 or 405 is a sign of life.
            status = (await http.options(url)).status_code
    except Exception as error:
        return f"cannot be reached ({type(error).__name__})"
    return f"answers HTTP {status}" if status >= 500 and status != 501 else ""
