"""`serve` and `aserve`, for a script that builds its agents inside its own `main()`."""

import asyncio
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from agenthost.agents import registry
from agenthost.registration import register


def serve(name: str | None = None, thing: Any = None, /, **options: Any) -> None:
    """`aserve`, for a `main()` that is not async."""
    import uvloop

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        raise RuntimeError(
            "agenthost.serve() cannot run inside an event loop. Use `await agenthost.aserve()`."
        )
    uvloop.run(aserve(name, thing, **options))


async def aserve(
    name: str | None = None,
    thing: Any = None,
    /,
    *,
    host: str = "127.0.0.1",
    port: int | None = None,
    **options: Any,
) -> None:
    """Serve what is registered until a signal comes. With a name, first register `thing`, as the default."""
    if name is not None:
        register(name, thing, **{"default": not registry.default_agent(), **options})
    elif options:
        raise TypeError(f"The option {next(iter(options))!r} needs an agent's name and the agent before it.")
    if not registry.agents:
        raise registry.RegistrationError(
            'There is no agent to serve. Pass one, as in serve("support", agent).'
        )
    # Django refuses to query on an event loop's thread.
    port = await asyncio.to_thread(_prepare, host, port)
    from agenthost.server.serving import serve_on_this_loop

    with _signals_end_only_the_server():
        await serve_on_this_loop(host, port)


def _prepare(host: str, port: int | None) -> int:
    # Imported late, so that `import agenthost` loads no Django.
    import django
    from django.core.exceptions import ImproperlyConfigured
    from django.core.management import CommandError

    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "agenthost.settings")
    try:
        django.setup()
        from agenthost.management.commands.serve import Command, check_address
        from agenthost.server import loading, processes, serving

        loading.use_registered_agents()
        given = os.environ.get("PORT", "").strip() or "8088"
        if port is None and not given.isdecimal():
            raise CommandError(f"PORT must be a number, and is {given!r}.")
        port = int(given) if port is None else port
        check_address(host, port)
        processes.adopt_children()
        (command := Command()).check()
        command.prepare(host, port)
        import_module(serving.application_name().partition(":")[0])
    except (CommandError, ImproperlyConfigured) as error:
        sys.exit(f"agenthost: {error}")
    return port


@contextmanager
def _signals_end_only_the_server() -> Iterator[None]:
    """uvicorn raises a signal again once it has shut down, which would skip the script's own clean-up."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda *_: None) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
