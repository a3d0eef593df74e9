"""What a team does before and after it sets AGENTHOST_DATABASE. Each step is run in the shop's process."""

import io
import json
from pathlib import Path

import pytest
from django.core.management import CommandError, call_command
from django.db import connections, transaction

import agenthost
from agenthost.models import Grant
from agenthost.transfer import move
from tests.mounting.project import EMAIL
from tests.mounting.shop.models import Member


def command(*arguments):
    out, err = io.StringIO(), io.StringIO()
    call_command(*map(str, arguments), stdout=out, stderr=err)
    return out.getvalue(), err.getvalue()


def refused(reason, *arguments):
    with pytest.raises(CommandError, match=reason):
        command(*arguments)


def tables(alias):
    return set(connections[alias].introspection.table_names()) - {"django_migrations"}


def dump_and_load(folder):
    dumped, said = command("dumpdata", "--all")
    assert EMAIL in dumped and "backup" in said
    assert not any(row["model"].startswith(("sessions_app", "agenthost")) for row in json.loads(dumped))
    (fixture := Path(folder, "shop.json")).write_text(dumped)
    command("loaddata", fixture)


def sharing(folder):
    command("migrate")
    Member.objects.create(email=EMAIL, is_staff=True)
    command("roles", "grant", EMAIL, "viewer")
    Path(folder, "response").write_text(agenthost.run("counter", "Hi", user="alice").id)
    dump_and_load(folder)
    assert "project's" in command("backup", "--out", f"{folder}/whole")[0]
    refused("project's own tables", "restore", f"{folder}/whole", "--replace")


def moving(folder):
    refused("move --from default", "migrate")
    assert not tables("agenthost")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(move, "_drop_tables", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            command("move", "--from", "default")
    assert "Turns: 1." in command("move", "--from", "default")[0]
    refused("no tables of agenthost", "move", "--from", "default")
    command("migrate")
    ours = ("sessions_app_", "checkpoints_app_", "agenthost_")
    assert {name for name in tables("default") if name.startswith(ours)} == {"agenthost_deletedaccount"}
    assert all(name.startswith(ours) for name in tables("agenthost"))
    assert EMAIL in command("roles", "list")[0]
    dump_and_load(folder)

    refused("other tables than agenthost's", "restore", f"{folder}/whole", "--replace")
    command("backup", "--out", f"{folder}/own")
    Member.objects.create(email="later@shop.example")
    command("restore", f"{folder}/own", "--replace")
    with transaction.atomic():  # On SQLite, that holds the write lock of the shop's file.
        earlier = Path(folder, "response").read_text()
        reply = agenthost.run("counter", "Hi", user="alice", previous_response_id=earlier)
    assert reply.text == "2 member, 2 items"
    Member.objects.update(is_staff=False)
    assert Grant.objects.exists()
    Member.objects.get(email=EMAIL).delete()
    assert not Grant.objects.exists()
    command("flush", "--no-input")
    assert reply.refreshed().text == reply.text
