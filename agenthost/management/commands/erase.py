from argparse import ArgumentParser
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from django.core.management import CommandError

from agenthost.governance import erasure, receipts
from agenthost.management.actions import ActionCommand, add_action_arguments, find_owner
from agenthost.management.base import command_actor, find_tenant
from agenthost.protocol.ids import CONVERSATION_ID
from agenthost.protocol.wire import encode
from sessions_app.models import Session
from sessions_app.scopes import Owner, transaction_of


class Command(ActionCommand):
    help = "Erase one person, one of their sessions, or a whole tenant, and print a receipt."

    def add_arguments(self, parser: ArgumentParser) -> None:
        whom = parser.add_mutually_exclusive_group(required=True)
        whom.add_argument("--user")
        whom.add_argument("--whole-tenant", action="store_true", help="With all of its users and keys.")
        parser.add_argument("--session", metavar="KEY", help="Only this session of the user.")
        parser.add_argument("--agent", help="The session's agent, if several have that key.")
        parser.add_argument("--yes", action="store_true", help="Do not ask.")
        add_action_arguments(parser, needs_reason=True)

    def handle(
        self, *, tenant: str, user: str | None, session: str | None, agent: str | None, **options: Any
    ) -> None:
        # An option that was ignored would erase more than was meant.
        if (agent is not None and session is None) or (session is not None and user is None):
            raise CommandError("--agent needs --session, and --session needs --user.")
        if user is None:
            what, erase = f"the whole tenant {tenant}", partial(erasure.erase_tenant, find_tenant(tenant))
        elif session is None:
            what, erase = f"all data of {user!r}", partial(erasure.erase_user, find_owner(tenant, user))
        else:
            owner = find_owner(tenant, user)
            what = f"the session {session} of {user!r}"
            erase = partial(erasure.erase_session, owner, _find_session(owner, session, agent))
        if not options["yes"] and not self._confirmed(what):
            raise CommandError("Nothing was erased. Answer yes, or pass --yes.")
        done = erase(actor=command_actor(), reason=options["reason"])
        self.stdout.write(msgspec.json.format(encode(done.receipt())).decode())
        if done.kept_suspension:
            self.stderr.write("The suspension is not lifted: their requests are still refused.")
        if done.destroyed_at and not done.finished_at and receipts.is_costly():
            self.stderr.write(
                "The data is deleted. The receipt stays pending until pruning has rewritten this large file. "
                "`agenthost prune` does that now, and holds up all turns meanwhile."
            )
        elif not done.finished_at:
            raise CommandError(
                "The erasure has not finished. `agenthost prune` goes on, unless a hold stops it."
            )

    def _confirmed(self, what: str) -> bool:
        # Standard output is kept for the receipt.
        self.stderr.write(f"Erase {what}? This cannot be undone. Type yes: ", ending="")
        self.stderr.flush()
        with suppress(EOFError):
            return input().strip().lower() == "yes"
        return False


def _find_session(owner: Owner, key: str, agent: str | None) -> int:
    with transaction_of(owner):
        rows = Session.objects.of(owner).filter(deleted_at=None)
        keyed = rows.filter(key=key) if CONVERSATION_ID.fullmatch(key) else rows.none()
        found = [session for session in keyed if agent in (None, session.agent)]
    if not found:
        raise CommandError("This user has no such session. Its key is what follows c- in its address.")
    if len(found) > 1:
        agents = " or ".join(sorted(session.agent for session in found))
        raise CommandError(f"Several sessions have this key. Add --agent with {agents}.")
    return found[0].id
