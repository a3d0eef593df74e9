import csv
import json

import pytest
from django.core.management import CommandError

from sessions_app.models import AuditEntry, EndUser, Session, Tenant
from tests.governance.people import actions, census, command, leave_traces, unzipped
from tests.support import agents
from tests.support.database import new_key, rows

ERASE = ("erase", "--reason", "Asked", "--yes")


@pytest.mark.e2e
def test_an_operator_holds_exports_erases_and_verifies(api, deployment, tmp_path):
    carol = leave_traces(api, "carol", key=new_key("acme"))
    her = ("--tenant", "acme", "--user", "carol", "--reason", "Ticket 7")

    assert deployment.run("hold", "add", *her).returncode == 0
    refused = deployment.run("erase", *her, "--yes")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert refused.stderr == "CommandError: A legal hold blocks this erasure. Release the hold first.\n"
    assert deployment.run("hold", "release", *her).returncode == 0
    assert deployment.run("export", *her, "--out", tmp_path / "her.zip").returncode == 0
    assert "--yes" in deployment.run("erase", *her).stderr
    receipt = json.loads(deployment.run("erase", *her, "--yes").stdout)

    assert "a-hoarder/u-carol/c-talk.json" in unzipped((tmp_path / "her.zip").read_bytes())
    assert (tmp_path / "her.zip").stat().st_mode & 0o777 == 0o600
    assert (receipt["status"], receipt["deleted"]["turn"]) == ("completed", 5)
    assert not any(census(carol).values())
    assert deployment.run("audit", "verify").returncode == 0
    assert actions()[3:] == [
        "hold.place",
        "erase.refused",
        "hold.release",
        "export",
        "erase.user",
        "erase.finish",
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([*ERASE, "--user", "nobody"], "Nothing is held"),
        ([*ERASE, "--user", "Carol"], "Nothing is held"),
        ([*ERASE, "--user", "not-utf-8-\udcff"], "Nothing is held"),
        ([*ERASE, "--user", "carol", "--tenant", "nowhere"], "no tenant"),
        ([*ERASE, "--user", "carol", "--reason", ""], "Give a reason"),
        ([*ERASE, "--user", "carol", "--session", ""], "no such session"),
        ([*ERASE, "--user", "carol", "--session", "talk", "--agent", "other"], "no such session"),
        ([*ERASE, "--user", "carol", "--agent", "hoarder"], "--agent needs --session"),
        ([*ERASE, "--whole-tenant", "--session", "talk"], "--session needs --user"),
        ([*ERASE], "--user --whole-tenant is required"),
        (["export", "--user", "carol", "--out", "."], "not a regular file"),
        (["export", "--user", "carol", "--out", "missing/her.zip"], "No such file"),
        (["export", "--user", "carol", "--out", "her.zip", "--reason", "x" * 1001], "at most 1000"),
        (["hold", "add", "--user", "nobody", "--reason", "Case"], "Nothing is held"),
        (["policy", "set"], "Give a value"),
        (["policy", "set", "--retention-days", "0"], "whole number from 1"),
        (["policy", "set", "--retention-days", "soon"], "invalid number_or_none"),
        (["suspension", "add", "--agent", "a b"], "up to 64 letters"),
        (["audit", "verify", "--head", "5"], "A head is"),
        (["audit", "export", "--tenant", "nowhere"], "nothing on a tenant"),
    ],
    ids=ascii,
)
def test_bad_input_names_its_cause_and_changes_nothing(api, tmp_path, monkeypatch, arguments, cause):
    carol = leave_traces(api, "carol")
    before = census(carol), actions()
    monkeypatch.chdir(tmp_path)

    with pytest.raises(CommandError, match=cause):
        command(*arguments)

    assert (census(carol), actions()) == before
    assert list(tmp_path.iterdir()) == []


def test_erase_asks_first(alice, monkeypatch):
    agents.recall()
    alice.say()

    monkeypatch.setattr("builtins.input", lambda: "no")
    with pytest.raises(CommandError, match="Nothing was erased"):
        command("erase", "--user", "alice", "--reason", "Asked")
    assert rows(EndUser)
    monkeypatch.setattr("builtins.input", lambda: "Yes\r")
    command("erase", "--user", "alice", "--reason", "Asked")
    assert not rows(EndUser)


def test_erase_asks_for_the_agent_of_a_key_that_two_have(alice):
    for name in ("one", "two"):
        agents.recall(name)
        alice.say(model=name, conversation="c")

    with pytest.raises(CommandError, match="--agent with one or two"):
        command(*ERASE, "--user", "alice", "--session", "c")
    command(*ERASE, "--user", "alice", "--session", "c", "--agent", "one")

    assert [session.agent for session in rows(Session)] == ["two"]


def test_an_erased_tenants_audit_entries_can_still_be_exported(tmp_path):
    new_key("acme"), new_key()

    command(*ERASE, "--whole-tenant", "--tenant", "acme")
    lines = command("audit", "export", "--tenant", "acme").splitlines()
    command("audit", "export", "--format", "csv", "--out", tmp_path / "all.csv")

    assert [row.name for row in rows(Tenant)] == ["default"]
    assert [json.loads(line)["action"] for line in lines] == [
        "key.create",
        "erase.tenant",
        "erase.finish",
        "audit.export",
    ]
    table = csv.DictReader((tmp_path / "all.csv").read_text("utf-8-sig").splitlines())
    assert [row["action"] for row in table] == actions()


def test_audit_verify_takes_back_the_head_that_it_printed():
    new_key(), new_key()
    head = command("audit", "verify").split()[-1]
    assert "intact" in command("audit", "verify", "--head", head)

    AuditEntry._base_manager.filter(id=2).delete()

    with pytest.raises(CommandError, match="Entry 2 is missing"):
        command("audit", "verify", "--head", head)


def test_policy_set_changes_only_what_is_given():
    command("policy", "set", "--retention-days", "30", "--tokens-per-day", "1000")
    command("policy", "set", "--tokens-per-day", "none", "--user-concurrent-turns", "2")

    shown = json.loads(command("policy", "show"))

    assert {name: value for name, value in shown.items() if value} == {
        "unstored": "honour",
        "retention_days": 30,
        "step_days": 30,
        "user_concurrent_turns": 2,
    }


@pytest.mark.parametrize("whom", ["--user=alice", "--agent=recall", "--whole-tenant"])
def test_a_suspension_is_added_and_released(alice, whom):
    agents.recall()
    alice.say()

    assert "now suspended" in command("suspension", "add", whom)
    assert alice.refusal()[0] == 403
    assert "no longer suspended" in command("suspension", "release", whom)
    assert alice.say()["status"] == "completed"


def test_hold_list_shows_who_is_held(alice, bob):
    agents.recall()
    alice.say(), bob.say()

    command("hold", "add", "--user", "bob", "--reason", "Case 1")

    assert command("hold", "list").split()[1:] == ["bob"]
