from typing import Any

from django.core.management import CommandError
from rich.console import Console
from rich.progress import track

from agenthost.management.base import DatabaseCommand, command_actor
from sessions_app.conf import conf
from sessions_app.models import Tenant


class Command(DatabaseCommand):
    help = "Fill a local database with sample traffic, by running real turns in two tenants of its own."
    creates_database = True

    def handle(self, **options: Any) -> None:
        # Imported late, since it registers agents.
        from agenthost.management import samples

        if conf().hosted:
            raise CommandError("demo makes up people and traffic, so it runs only with AGENTHOST_MODE=local.")
        tenants = " and ".join(samples.TENANTS)
        if Tenant.objects.filter(name__in=samples.TENANTS).exists():
            self.stdout.write(f"The sample traffic is already here. For a fresh lot, erase {tenants} first.")
            return
        days = samples.run(actor=command_actor())
        turns = sum(track(days, "Running turns", samples.DAYS, console=Console(stderr=True), transient=True))
        self.stdout.write(f"Ran {turns} turns in {tenants}. Now run `agenthost serve`, and open /admin/.")
