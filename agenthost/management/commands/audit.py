from argparse import ArgumentParser
from functools import partial
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from agenthost.governance import audit_log
from agenthost.management.actions import ActionCommand, save
from agenthost.management.base import command_actor
from sessions_app.models import TENANT_NAME, AuditEntry


class Command(ActionCommand):
    help = "Check and export the audit log."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        verify = actions.add_parser("verify", help="Check the chain, and print its head.")
        verify.add_argument("--head", default="", help="An earlier head, to detect a cut-off tail.")
        export = actions.add_parser("export", help="Write the entries, oldest first.")
        export.add_argument("--tenant", default="", help="Only this tenant's entries.")
        export.add_argument("--from", dest="first", metavar="DAY", help="The first UTC day, as 2026-01-31.")
        export.add_argument("--to", dest="last", metavar="DAY", help="The last UTC day.")
        export.add_argument("--actor", help="Only what this actor did, such as operator:ann.")
        export.add_argument("--agent", help="Only entries about this agent.")
        export.add_argument("--status", choices=audit_log.STATUSES, help="Refusals and denials, or the rest.")
        export.add_argument("--format", choices=audit_log.FORMATS, default="jsonl")
        export.add_argument("--out", type=Path, metavar="FILE", help="Instead of standard output.")

    def execute(self, *args: Any, **options: Any) -> Any:
        # A log that was cut off also looks like a restored database, and has to be reported as what it is.
        self.needs_reconciled = options["action"] != "verify"
        return super().execute(*args, **options)

    def handle(self, *, action: str, **options: Any) -> None:
        getattr(self, action)(**options)

    def verify(self, *, head: str, **_: Any) -> None:
        verdict = audit_log.verify(head.strip())
        if verdict.problem:
            raise CommandError(f"{verdict.problem} Compare the log with a backup or an earlier export.")
        self.stdout.write(f"The audit log is intact. Entries: {verdict.entries}.")
        for first, last in verdict.gaps:
            self.stdout.write(
                f"Entries {first} to {last} were lost in a restore, as entry {last + 1} records."
            )
        if verdict.head:
            self.stdout.write(f"Head: {verdict.head}")

    def export(self, *, tenant: str, format: str, out: Path | None, **options: Any) -> None:
        # By name and not by row, since a tenant's entries outlive it.
        entries = AuditEntry.objects.filter(tenant=tenant) if tenant else AuditEntry.objects.all()
        if tenant and not (TENANT_NAME.match(tenant) and entries.exists()):
            raise CommandError(f"The audit log has nothing on a tenant {tenant!r}. Check the name.")
        wanted = {name: options[name] for name in ("first", "last", "actor", "agent", "status")}
        entries = entries.filter(audit_log.matching(**wanted))
        export = partial(audit_log.export, entries, format, actor=command_actor(), tenant=tenant)
        if out:
            save(out, export)
            self.stdout.write(f"Wrote {out}.")
        else:
            for chunk in export():
                self.stdout.write(chunk.decode(), ending="")
