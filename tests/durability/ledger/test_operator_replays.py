"""A restore brings back no deleted account, and no password that was reset."""

from django.contrib.auth import get_user_model

from agenthost.models import Grant
from tests.durability.ledger.tables import back_up
from tests.governance.people import command
from tests.support.admin import log_in, operator, visitor


def test_deleted_accounts_and_reset_passwords_stay_so(restore, reconcile):
    clients = {name: operator(name, "viewer") for name in ("deleted", "reset", "returned", "untouched")}
    backup = back_up()
    command("operators", "delete", "deleted")
    command("roles", "grant", "deleted", "auditor")  # Someone else, who is given the name.
    command("operators", "reset-password", "reset")
    command("roles", "revoke", "returned", "viewer", "--all-tenants")
    command("roles", "grant", "returned", "viewer")
    restore(backup)

    assert "`agenthost operators reset-password reset` gives a new one" in reconcile()

    assert [name for name, client in clients.items() if client.get("/admin/").status_code == 200] == [
        "untouched"
    ]
    assert [name for name in clients if log_in(visitor(), name).status_code == 302] == ["untouched"]
    assert (get_user_model().objects.count(), Grant.objects.count()) == (3, 3)
