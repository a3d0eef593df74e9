"""Django's and axes' own commands for accounts, as the standalone service runs them."""

from io import StringIO

import pytest
from axes.models import AccessAttempt
from django.contrib.auth.models import User
from django.core.management import call_command

from agenthost.management.base import command_actor
from sessions_app import audit
from sessions_app.database import connection
from sessions_app.models import AuditEntry
from tests.support.admin import PASSWORD, grant_of

NEW = "a longer, newer password"


def entries():
    found = AuditEntry.objects.filter(action__startswith="operator.", actor=command_actor()).order_by("id")
    return [(entry.action, entry.details) for entry in found]


@pytest.fixture
def typed(monkeypatch):
    def getpass(prompt):
        assert not connection.in_atomic_block
        return NEW

    monkeypatch.setattr("getpass.getpass", getpass)


def test_making_a_superuser_and_changing_a_password_are_audited(typed):
    call_command("createsuperuser", username="sam", email="", interactive=False, stdout=StringIO())
    call_command("changepassword", "sam", stdout=StringIO())
    User.objects.get().save()  # No longer the command's doing.

    assert User.objects.get().check_password(NEW)
    assert entries() == [
        ("operator.create", {"account": "sam", "superuser": True}),
        ("operator.reset", {"account": "sam"}),
    ]


def test_a_password_stays_if_its_change_cannot_be_audited(typed, monkeypatch):
    grant_of("sam", "viewer")
    monkeypatch.setattr(audit, "record", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        call_command("changepassword", "sam", stdout=StringIO())
    assert User.objects.get(username="sam").check_password(PASSWORD)


@pytest.mark.parametrize(
    ("command", "unlocked"),
    [
        (["axes_reset"], ["ann", "sam"]),
        (["axes_reset_username", "ann", "bob"], ["ann"]),
        (["axes_reset_ip", "127.0.0.2"], ["sam"]),
        (["axes_reset_ip_username", "127.0.0.1", "sam"], ["sam"]),
    ],
)
def test_each_account_whose_lock_is_lifted_is_audited(command, unlocked):
    for name in ("ann", "bob", "sam"):
        grant_of(name, "viewer")
    for name, host, failures in [
        ("ann", 1, 5),
        ("bob", 1, 4),
        ("sam", 1, 5),
        ("sam", 2, 5),
        ("nobody", 1, 5),
    ]:
        AccessAttempt.objects.create(
            username=name, ip_address=f"127.0.0.{host}", failures_since_start=failures
        )

    call_command(*command, stdout=StringIO())

    assert entries() == [("operator.unlock", {"account": name}) for name in unlocked]
