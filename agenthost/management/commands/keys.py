from argparse import ArgumentParser
from datetime import UTC, datetime
from typing import Any

from django.core.management import CommandError

from agenthost.governance import policy
from agenthost.management.actions import ActionCommand
from agenthost.management.base import add_tenant_argument, command_actor, find_tenant
from sessions_app.models import ApiKey
from sessions_app.stores import keys


class Command(ActionCommand):
    help = "Create, list and revoke API keys."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        create = actions.add_parser("create", help="Print a new key. It cannot be shown again.")
        add_tenant_argument(create)
        create.add_argument(
            "--operator", action="store_true", help="For /ops/v1/ instead of the Responses API."
        )
        create.add_argument("--label", default="", help="A reminder of what the key is for.")
        create.add_argument("--expires-in-days", type=int, metavar="N", help="By default it never expires.")
        add_tenant_argument(actions.add_parser("list", help="List a tenant's keys. Times are in UTC."))
        revoke = actions.add_parser("revoke", help="Revoke a key at once, on every instance.")
        revoke.add_argument("key", help="The key, or its prefix as `keys list` shows it.")
        revoke.add_argument("--tenant", help="Refuse a key of any other tenant.")

    def handle(self, *, action: str, **options: Any) -> None:
        getattr(self, action)(**options)

    def create(
        self, *, tenant: str, operator: bool, label: str, expires_in_days: int | None, **_: Any
    ) -> None:
        if len(label) > 200 or not label.isprintable():
            raise CommandError("A label is one line of up to 200 characters.")
        if expires_in_days is not None and not 1 <= expires_in_days <= keys.MOST_DAYS:
            raise CommandError(f"--expires-in-days must be from 1 to {keys.MOST_DAYS}.")
        row = policy.add_tenant(tenant, actor=(actor := command_actor()), may_exist=True)
        key = keys.create(row, actor=actor, operator=operator, label=label, expires_in_days=expires_in_days)
        self.stdout.write(key)

    def list(self, *, tenant: str, **_: Any) -> None:
        for key in find_tenant(tenant).keys.order_by("id"):
            kind = "operator" if key.operator else "api"
            times = f"expires {_minute(key.expires_at, 'never')}  last used {_minute(key.last_used_at, '-')}"
            line = f"{key.prefix}  {kind:8}  {key.state:7}  {key.created_at:%Y-%m-%d}  {times}  {key.label}"
            self.stdout.write(line.rstrip())

    def revoke(self, *, key: str, tenant: str | None, **_: Any) -> None:
        rows = ApiKey.objects.filter(tenant=find_tenant(tenant)) if tenant else ApiKey.objects.all()
        row = rows.filter(prefix=key[: keys.PREFIX_LENGTH]).first() if key.isprintable() else None
        if row is None:
            raise CommandError("There is no such key. `agenthost keys list` shows each key's prefix.")
        keys.revoke(row, actor=command_actor())
        self.stdout.write(f"Revoked {row.prefix} of {row.tenant}.")


def _minute(at: datetime | None, otherwise: str) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M}" if at else f"{otherwise:16}"
