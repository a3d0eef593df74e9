"""Usage and cost: what counts, that the groupings agree, and that each way in gives the same."""

import asyncio
import csv
import io
import json
import re
from datetime import date, timedelta
from decimal import Decimal
from importlib import import_module

import pytest
from django.core.management import CommandError
from django.db import connection

import agenthost
from agenthost.admin import usage as usage_page
from agenthost.governance import erasure, holds, policy, prices, usage_renames
from agenthost.governance.usage import GROUPINGS
from sessions_app.models import DailyUsage, Price, Turn, UserUsage
from sessions_app.models.usage import COUNTS
from sessions_app.scopes import atomic
from sessions_app.sql import turn_path
from sessions_app.stores import owners, usage
from tests.governance.people import BY, command, exported, owner_of, tenant
from tests.quick import turns
from tests.support import admin
from tests.support.admin import MARKUP, audited, path_of, words
from tests.support.client import ok, refusal
from tests.support.database import change, new_key, prune_now, rows
from tests.support.servers import wait_until


def ago(days):
    return usage.today() - timedelta(days)


def used(user, agent="a", day=date(2025, 3, 1), tokens=(1000, 100), tenant="default"):
    with atomic():
        row = owners.find_or_create(tenant, user)
        counts = {"turns": 1, "input_tokens": tokens[0], "output_tokens": tokens[1]}
        turn_path.add_usage(row.tenant_id, day, agent, row.id % usage.SHARDS, row.id, **counts)


def report(by, *options):
    return json.loads(command("usage", "--by", by, "--format", "json", *options))


def shown(by, *names, options=()):
    return {row[by] or row["kind"]: tuple(row[name] for name in names) for row in report(by, *options)}


def totals(*options):
    """Turns, failures, input and output tokens and cost, after checking that all groupings have the same."""
    names = (*COUNTS, "cost")
    reports = [report(by, *options) for by in GROUPINGS]
    [same] = {tuple(sum(Decimal(row[name] or 0) for row in one) for name in names) for one in reports}
    return same


def cells(text):
    return list(csv.reader(io.StringIO(text.removeprefix("\ufeff"), newline="")))


@pytest.fixture
def viewer(client):
    client.defaults["HTTP_HOST"] = "localhost"
    client.force_login(admin.grant_of("sam", "viewer").account, "django.contrib.auth.backends.ModelBackend")
    return client


def test_every_ending_counts_and_no_deletion_takes_it_back(api, alice, bob):
    started = []

    @agenthost.agent("spender", default=True)
    async def spender(turn):
        yield agenthost.Usage(100, 10)
        if turn.text == "fail":
            raise RuntimeError
        if turn.text == "hang":
            started.append(True)
            await asyncio.Event().wait()

    alice.say(conversation="c")
    alice.say(store=False)
    alice.say("fail")
    api.user(None).say()
    running = bob.say("hang", background=True)
    wait_until(lambda: started)
    ok(bob.http.post(f"/responses/{running['id']}/cancel"))
    wait_until(lambda: shown("user", *COUNTS)["bob"] == (1, 0, 100, 10), what="the late tokens")
    ok(alice.http.delete("/conversations/c"))
    erasure.erase_session(owner_of("bob"), rows(Turn, response_id=running["id"])[0].session_id, **BY)
    prune_now()

    expected = {"alice": (3, 1, 300, 30), "anonymous": (1, 0, 100, 10), "bob": (1, 0, 100, 10)}
    assert shown("user", *COUNTS) == expected
    assert totals() == (5, 1, 500, 50, 0)


def test_an_erased_users_usage_stays_in_the_totals_without_their_name():
    running = turns.start("alice")
    used("alice"), used("bob", tokens=(5, 5))
    prices.set_price(tenant(), "a", "1", "10", "2025-01-01", **BY)
    day = {"day": "2025-03-01", "agent": "a", "turns": 1, "failures": 0}
    assert json.loads(exported(running.owner)["usage.jsonl"]) == day | {
        "input_tokens": 1000,
        "output_tokens": 100,
    }

    erasure.erase_user(running.owner, **BY)
    with atomic():
        assert usage.count_late(running.owner, running.turn, input_tokens=7, output_tokens=0)

    assert shown("user", "turns", "input_tokens", "cost", "unpriced_tokens") == {
        "bob": (1, 5, "0.000055", 0),
        "unattributed": (2, 1007, "0.002", 7),
    }
    assert totals() == (3, 0, 1012, 105, Decimal("0.002055"))


def test_retention_forgets_who_it_was_unless_they_are_held():
    for who, days in [("alice", 40), ("alice", 20), ("held", 40)]:
        used(who, day=ago(days))
    holds.place(owner_of("held"), **BY)
    policy.change(tenant(), {"retention_days": 30}, actor="test")

    prune_now(dry_run=True)
    assert shown("user", "turns") == {"alice": (2,), "held": (1,)}
    prune_now()

    assert shown("user", "turns") == {"alice": (1,), "held": (1,), "unattributed": (1,)}
    assert totals() == (3, 0, 3000, 300, 0)


@pytest.mark.parametrize("late", [0, 1])
def test_the_upgrade_shares_out_stored_turns_unless_they_exceed_the_total(late):
    for who in ("alice", "alice", "bob", "deleted"):
        turns.say(who)
    turns.start("running")
    change(Turn, {"input_tokens": 10})
    change(Turn, {"status": "failed"}, end_user__user_id="bob")
    change(DailyUsage, {"input_tokens": 40 - 11 * late, "failures": 1}, id=rows(DailyUsage)[0].id)
    erasure.erase_user(owner_of("deleted"), **BY)
    migration = import_module("sessions_app.migrations.0013_usage_and_prices")
    with connection.schema_editor() as editor:
        if connection.vendor == "postgresql":
            editor.execute("SELECT set_config('agenthost.across_users', 'on', true)")
        editor.execute(f"DELETE FROM {UserUsage._meta.db_table}")
    with connection.schema_editor() as editor:
        migration.share_out_earlier_usage(None, editor)

    shared = {"alice": (2, 0, 20, 0), "bob": (1, 1, 10, 0), "unattributed": (1, 0, 10, 0)}
    assert shown("user", *COUNTS) == ({"unattributed": (4, 1, 29, 0)} if late else shared)


def test_each_day_has_the_price_of_its_time():
    for day in (1, 2, 3, 4):
        used("alice", day=date(2025, 3, day))
    used("bob", "free"), used("bob", "unpriced"), used("eve", tenant="other")
    prices.set_price(tenant("other"), "a", "99", "99", "2025-01-01", **BY)
    command("prices", "set", "free", "--input", "0", "--output", "0", "--since", "2025-01-01")
    command("prices", "set", "a", "--input", "0.1", "--output", "0.000001", "--since", "2025-03-02")
    command("prices", "set", "a", "--input", "2.5", "--output", "10", "--since", "2025-03-04")
    command("prices", "set", "a", "--input", "1000", "--output", "1000")

    assert list(shown("day", "cost").values()) == [
        ("0.00",),
        ("0.0001000001",),
        ("0.0001000001",),
        ("0.0035",),
    ]
    assert shown("agent", "cost", "unpriced_tokens") == {
        "a": ("0.0037000002", 1100),
        "free": ("0.00", 0),
        "unpriced": (None, 1100),
    }
    assert totals() == (6, 0, 6000, 600, Decimal("0.0037000002"))
    assert totals("--from", "2025-03-03", "--to", "2025-03-04") == (2, 0, 2000, 200, Decimal("0.0036000001"))
    assert totals("--user", "bob") == (2, 0, 2000, 200, 0)

    command("prices", "remove", "a", "--since", "2025-03-04")
    assert shown("agent", "cost")["a"] == ("0.0003000003",)


def test_the_largest_price_and_count_are_not_rounded():
    used("alice", tokens=(2**62 + 1, 0))
    prices.set_price(tenant(), "a", "999999999.999999", "0", "2025-01-01", **BY)

    assert report("user")[0]["cost"].replace(".", "") == str((2**62 + 1) * (10**15 - 1))


def test_a_rename_merges_usage_and_takes_the_prices_along():
    used("alice", "old"), used("alice", "new"), used("bob", "old"), used("eve", "old", tenant="other")
    used("alice", "old", date(2025, 3, 2))
    prices.set_price(tenant(), "old", "1", "0", "2025-01-01", **BY)
    prices.set_price(tenant(), "old", "5", "0", "2025-03-02", **BY)
    prices.set_price(tenant(), "new", "2", "0", "2025-03-02", **BY)

    for _ in usage_renames.move(tenant().id, "old", "new"):
        assert totals()[:4] == (4, 0, 4000, 400)

    assert shown("agent", "turns", "cost") == {"new": (4, "0.005")}
    assert shown("user", "turns", "cost") == {"alice": (3, "0.004"), "bob": (1, "0.001")}
    assert {row.agent for row in rows(Price)} == {"new"}
    assert list(shown("agent", options=["--tenant", "other"])) == ["old"]


@pytest.mark.parametrize("by", GROUPINGS)
def test_the_command_the_route_and_the_admin_give_the_same(operator, viewer, by, settings):
    settings.AGENTHOST_BATCH_SIZE = 2
    for number, who in enumerate(["alice", "", "gone", "名前", MARKUP]):
        used(who, "ab"[number % 2], date(2025, 3, 1 + number), (1000 * number, 1))
    used("alice", day=date(2025, 4, 1)), used("theirs", "theirs", tenant="other")
    erasure.erase_user(owner_of("gone"), **BY)
    prices.set_price(tenant(), "a", "2.5", "10", "2025-01-01", **BY)
    ops, query = operator(), {"by": by, "from": "2025-03-01", "to": "2025-03-31"}

    listed, printed = report(by, "--to", "2025-03-31"), command("usage", "--by", by, "--to", "2025-03-31")
    page, download = (viewer.get(path_of("usage", **query, **more)) for more in ({}, {"format": "csv"}))

    assert ok(ops.get("/usage", params=query)) == {"object": "list", "data": listed}
    assert ops.get("/usage", params=query | {"format": "csv"}).content == printed.encode("utf-8-sig")
    assert b"".join(download) == printed.encode("utf-8-sig")
    assert [line[-6:] for line in cells(printed)[1:]] == [
        ["" if value is None else str(value) for value in row.values()][-6:] for row in listed
    ]
    assert "Total 5 0 10,000 5 0.01503 4,002" in words(page)
    for row in listed:
        cost = f"{Decimal(row['cost']):.5f}" if row["cost"] else "—"
        assert " ".join([*(f"{row[name]:,}" for name in COUNTS), cost]) in words(page)
    assert ("Unattributed" in words(page)) == (by == "user")
    assert "<img" not in page.text and "theirs" not in page.text + printed


@pytest.mark.sqlite_only
def test_a_user_id_stays_text_in_a_spreadsheet():
    guarded = ["=1+1", "+49170", "@sum", "-1", " =x", "007", "1e5", "1.10", "2025-03-01", "1" * 16, "'a"]
    plain = ["42", "ann@example.com", 'a,"b"', "123e4567-e89b-12d3-a456-426614174000"]
    for who in [*guarded, *plain, "a;=1"]:
        used(who)

    assert {line[0] for line in cells(command("usage"))[1:]} == {
        *(f"'{who}" for who in guarded),
        *plain,
        "a;'=1",
    }
    assert set(shown("user")) == {*guarded, *plain, "a;=1"}


@pytest.mark.parametrize("ranked", [True, False])
def test_pages_reach_every_user_however_many_there_are(viewer, monkeypatch, ranked):
    monkeypatch.setattr(usage_page, "PAGE_SIZE", 2)
    monkeypatch.setattr(usage_page, "MAX_RANKED", 3 if ranked else 2)
    for who, tokens in [("user-a", 2), ("user-b", 3), ("user-c", 1)]:
        used(who, day=ago(1), tokens=(tokens, 0))
    used("user-old", day=ago(40))

    first, second = (words(viewer.get(path_of("usage", p=number))) for number in (1, 2))

    assert "".join(re.findall(r"user-(\w+)", first + second)) == ("bac" if ranked else "cba")
    assert first.endswith("Page 1 Next") and second.endswith("Page 2 Previous")
    assert "Total 3 0 6 0" in second and ("Too many to rank" in first) != ranked
    assert "Total 1 0 2 0" in words(viewer.get(path_of("usage", user="user-a", by="day")))


def test_each_way_to_change_a_price_writes_the_same_entry(operator):
    ops, client = operator(), admin.operator("sam", "administrator", "default")
    price = {"input": "2.50", "output": "10.00", "since": "2025-03-01"}
    new_key("other")

    command("prices", "set", "a", *(f"--{name}={value}" for name, value in price.items()), "--reason=Why")
    assert (
        json.loads(command("prices", "list")) == ok(ops.get("/prices"))["data"][0] == {"agent": "a", **price}
    )
    assert ok(operator("other").get("/prices"))["data"] == []
    assert refusal(operator("other").delete("/prices/a")) == (404, "not_found")
    command("prices", "remove", "a", "--reason=Why")
    for _ in range(2):  # The second changes nothing.
        ok(ops.post("/prices/a?reason=Why", json=price | {"input": 2.5, "output": 10}))
    assert ok(ops.delete("/prices/a?reason=Why"))["data"] == [{"agent": "a", **price}]
    form = {"agent": "a", "reason": "Why", **price}
    assert "administer no tenant" in words(client.post(path_of("price_set"), form | {"tenant": "other"}), 404)
    saved = client.post(path_of("price_set"), form | {"tenant": "default", "not_deployed": "on"}, follow=True)
    assert "a default 2025-03-01 2.50 10.00 Remove" in words(saved)
    client.post(path_of("price_remove", {"price_id": rows(Price)[0].id}), {"reason": "Why"})

    assert rows(Price) == []
    for action in ("price.set", "price.remove"):
        entries = audited(action)
        assert [entry.actor.partition(":")[0] for entry in entries] == ["command", "key", "operator"]
        for entry in entries:
            assert (entry.tenant, bytes(entry.reason), entry.details) == (
                "default",
                b"Why",
                {"agent": "a", **price},
            )


@pytest.mark.sqlite_only
def test_bad_input_is_refused_by_name(operator, viewer):
    def param(reply):
        assert refusal(reply) == (400, "invalid_value")
        return reply.json()["error"]["param"]

    ops, good = operator(), {"input": "1", "output": "1"}
    for value in ("-1", "1,5", "NaN", "1e3", "0.0000001", "1000000000", "", "\u0661", None, True, [], 1e-7):
        assert param(ops.post("/prices/a", json=good | {"output": value})) == "output"
    assert param(ops.post("/prices/a", json=good | {"from": "2025-03-01"})) == "from"
    assert param(ops.post("/prices/a b", json=good)) == "agent"
    for day in ("2025-02-30", "20250301", "today", "", "0000-01-01"):
        assert param(ops.post("/prices/a", json=good | {"since": day})) == "since"
        assert param(ops.delete("/prices/a", params={"since": day})) == "since"
        assert param(ops.get("/usage", params={"to": day})) == "to"
    assert param(ops.get("/usage?by=tool")) == "by"
    assert refusal(ops.get("/usage?user=nobody")) == (404, "not_found")
    with pytest.raises(CommandError, match="'from' must not be later"):
        command("usage", "--from", "2025-03-02", "--to", "2025-03-01")
    assert "'to' must be a day" in words(viewer.get(path_of("usage", to=MARKUP)), 400)
    assert rows(Price) == []
