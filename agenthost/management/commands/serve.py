import os
import signal
import sys
from argparse import ArgumentParser
from typing import Any

from django.contrib.auth import get_user_model
from django.core.management import BaseCommand, CommandError
from django.urls import reverse

from agenthost.agents import registry
from agenthost.api import providers
from agenthost.api.local_mode import is_loopback
from agenthost.governance import roles
from agenthost.management.base import add_agents_argument, command_actor
from agenthost.runtime import gate
from agenthost.server import processes, serving
from agenthost.server.startup import is_standalone, prepare_database, use_agents
from sessions_app import isolation
from sessions_app.conf import conf
from sessions_app.database import connection
from sessions_app.models import DEFAULT_TENANT
from sessions_app.stores import keys


class Command(BaseCommand):
    help = "Serve the API and the admin, with a Celery worker and the pruning schedule."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_agents_argument(parser)
        parser.add_argument("--host", default="127.0.0.1")
        parser.add_argument(
            "--port", type=int, default=os.environ.get("PORT") or "8088", help="$PORT, or 8088."
        )
        parser.add_argument("--workers", type=int, default=1, help="The number of web processes.")
        parser.add_argument("--no-worker", action="store_true", help="Run no Celery worker and no schedule.")
        parser.add_argument("--reload", action="store_true", help="Restart when a Python file changes.")

    def handle(self, *, agents: str | None, host: str, port: int, workers: int, **options: Any) -> None:
        if workers < 1:
            raise CommandError("--workers must be 1 or more.")
        check_address(host, port)
        processes.adopt_children()
        # uvicorn raises the signal again once it has shut down. Unwinding then stops the children.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        if options["reload"]:
            serving.serve_reloading(agents or conf().agents)
            return
        use_agents(agents)
        self.prepare(host, port)
        serving.serve(host, port, workers, with_worker=not options["no_worker"])

    def prepare(self, host: str, port: int) -> None:
        """Set up the database, and say where to go."""
        migrated = prepare_database(upgrade=True)
        isolation.require()
        if not migrated:
            self.stderr.write(
                "The database is not migrated. /readiness fails until you run `agenthost migrate`."
            )
        may_serve = migrated and not gate.state().problem
        password = _first_admin() if may_serve and is_standalone() and not conf().hosted else None
        self._greet(host, port, password, needs_no_credential=may_serve and _needs_no_credential())
        connection.close()

    def _greet(self, host: str, port: int, password: str | None, *, needs_no_credential: bool) -> None:
        prefix = reverse("agenthost-liveness").removesuffix("/liveness")
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}{prefix}"
        first = registry.default_agent() or next(iter(registry.agents.values()))
        lines = [
            f"agenthost serves {', '.join(registry.agents)}",
            *([f"  Chat   {url}/chat"] if needs_no_credential else []),
            f"  API    {url}/v1",
            f"  Admin  {url}/admin/",
            f"  Docs   {url}/docs",
        ]
        if password:
            lines += [f"Admin user: admin   Password: {password}   (shown only this once)"]
        if needs_no_credential:
            body = f'{{"model": "{first.name}", "input": "Hello"}}'
            lines += ["Try:", f"  curl {url}/v1/responses -H 'x-agent-user-id: alice' -d '{body}'"]
        self.stdout.write("\n".join(lines))
        self.stdout.flush()


def check_address(host: str, port: int) -> None:
    if not conf().hosted and not is_loopback(host):
        raise CommandError(
            f"Local mode trusts every caller, so it will not listen on {host}. Set AGENTHOST_MODE=hosted."
        )
    serving.check_port(host, port)


def _needs_no_credential() -> bool:
    """Local mode asks for an API key once there is one."""
    return providers.trusts_typed_names() and bool(providers.names() or not keys.has_any(DEFAULT_TENANT))


def _first_admin() -> str | None:
    """Make the admin account if there is no account yet, and return its password."""
    if get_user_model().objects.exists():
        return None
    return roles.create_account("admin", actor=command_actor(), superuser=True)
