from argparse import ArgumentParser
from typing import Any

from prometheus_client import start_http_server

from agenthost.health.metrics import process_registry
from agenthost.management.base import NoPagesCommand, add_agents_argument
from agenthost.server import worker
from agenthost.server.processes import exit_with_parent
from agenthost.server.startup import use_agents


class Command(NoPagesCommand):
    help = "Run a Celery worker, for background turns, webhooks and pruning."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_agents_argument(parser)
        parser.add_argument("--beat", action="store_true", help="Also run the pruning schedule.")
        parser.add_argument("--no-turns", action="store_true", help="Load no agents, and run only tasks.")
        parser.add_argument("--metrics-port", type=int, help="Serve this worker's metrics, with no token.")
        parser.add_argument("--metrics-host", default="127.0.0.1")

    def handle(self, *, agents: str | None, beat: bool, metrics_port: int | None, **options: Any) -> None:
        exit_with_parent()
        if not options["no_turns"]:
            use_agents(agents)
        if metrics_port:
            start_http_server(metrics_port, options["metrics_host"], process_registry())
        worker.run(beat=beat, takes_turns=not options["no_turns"])
