from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from agenthost.governance import webhooks
from agenthost.management.actions import ActionCommand, add_action_arguments
from agenthost.management.base import add_tenant_argument, command_actor, find_tenant
from agenthost.protocol.wire import encode
from sessions_app.models import Delivery, Tenant
from sessions_app.scopes import across_users


class Command(ActionCommand):
    help = "Add, list and remove webhooks, and list and resend their deliveries."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        add = actions.add_parser("add", help="Print a new webhook's secret. It cannot be shown again.")
        add.add_argument("--url", required=True, help="Where the tenant's events are posted.")
        remove = actions.add_parser("remove", help="Remove a webhook, and cancel its pending deliveries.")
        which = remove.add_mutually_exclusive_group()
        which.add_argument(
            "id", nargs="?", help="As `webhooks list` shows it. A tenant's only one needs none."
        )
        which.add_argument("--url", help="As it was added or is listed, if only one webhook has it.")
        resend = actions.add_parser("resend", help="Send a delivery again.")
        resend.add_argument("id", help="The event's id, as `webhooks deliveries` shows it.")
        for changing in (add, remove, resend):
            add_action_arguments(changing, needs_reason=False)
        deliveries = actions.add_parser("deliveries", help="List deliveries, newest first.")
        deliveries.add_argument("--status", choices=Delivery.Status.values)
        deliveries.add_argument("--limit", type=int, default=100, help="Defaults to %(default)s.")
        for listing in (actions.add_parser("list", help="List a tenant's webhooks."), deliveries):
            add_tenant_argument(listing)
            listing.add_argument("--json", action="store_true", dest="as_json", help="Print JSON Lines.")

    def handle(self, *, action: str, tenant: str, **options: Any) -> None:
        getattr(self, action)(find_tenant(tenant), **options)

    def add(self, tenant: Tenant, *, url: str, reason: str, **_: Any) -> None:
        webhook, secret = webhooks.add(tenant, url, actor=command_actor(), reason=reason)
        self.stderr.write(f"Added {webhook}. {webhooks.caution(url)}".rstrip(), style_func=str)
        self.stdout.write(secret)

    def list(self, tenant: Tenant, *, as_json: bool, **_: Any) -> None:
        for row in map(webhooks.describe, webhooks.active(tenant)):
            line = f"{row['id']}  {row['created_at']:%Y-%m-%d}  {row['url']}"
            self.stdout.write(encode(row).decode() if as_json else line)

    def remove(self, tenant: Tenant, *, id: str | None, url: str | None, reason: str, **_: Any) -> None:
        if id is None:
            rows = webhooks.active(tenant)
            found = [row.public_id for row in rows if url is None or webhooks.has_url(row, url)]
            if len(found) != 1:
                raise CommandError(f"{len(found)} webhooks match. Give an id from `webhooks list`.")
            [id] = found
        webhooks.remove(webhooks.find(tenant, id), actor=command_actor(), reason=reason)
        self.stdout.write(f"Removed {id}.")

    def deliveries(self, tenant: Tenant, *, status: str | None, limit: int, as_json: bool, **_: Any) -> None:
        if not 0 < limit <= 100_000:
            raise CommandError("--limit must be from 1 to 100000.")
        with across_users():
            found = webhooks.deliveries(tenant=tenant, **({"status": status} if status else {}))
            rows = [webhooks.describe_delivery(row) for row in found[:limit]]
        for row in rows:
            line = "{id}  {created_at:%Y-%m-%d %H:%M:%S}  {status:9}  {event}  {object_id}".format_map(row)
            self.stdout.write(encode(row).decode() if as_json else f"{line}  {row['result'] or ''}".rstrip())

    def resend(self, tenant: Tenant, *, id: str, reason: str, **_: Any) -> None:
        webhooks.resend(webhooks.find_delivery(tenant, id), actor=command_actor(), reason=reason)
        self.stdout.write(f"A worker will send {id} again.")
