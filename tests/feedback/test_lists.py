"""Operators list rated turns and turns with a failed tool, and the dashboard agrees with the lists."""

import html
import re
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.core.management import CommandError
from django.db import connection
from django.test.utils import CaptureQueriesContext

import agenthost
from agenthost.admin.ratings import Rate
from sessions_app import clock
from sessions_app.models import Action, Feedback, Session
from tests.feedback.rating import listed, rate, route
from tests.governance.people import command, tenant
from tests.support import admin
from tests.support.client import ok, refusal
from tests.support.database import change, new_key, rows

COMMENT = f"{admin.SECRET} {admin.MARKUP}"
LISTS = ("feedback", "tool_failures")


def serve(name, version):
    """Calls a tool for each word, and all but `fine` fail."""

    @agenthost.agent(name, version=version)
    async def run(turn):
        for word in turn.text.split():
            yield agenthost.ToolCall(word, {}, error=None if word == "fine" else "It broke.")
        yield "Sorry."


@pytest.fixture
def bad(api, alice):
    """The ids of the turns that are in both lists, oldest first. The first is 10 days old."""
    for name in ("shop", "bank"):
        serve(name, "1")
    old = rate(alice, alice.say("find", model="shop"))["id"]
    change(Feedback, {"created_at": clock.now() - timedelta(days=10)})
    change(Action, {"started_at": clock.now() - timedelta(days=10)})
    first = rate(alice, alice.say("fine find pay", model="shop", conversation="talk"), comment=COMMENT)["id"]
    serve("shop", "2")
    second, bank = (rate(alice, alice.say("pay", model=name))["id"] for name in ("shop", "bank"))
    rate(alice, alice.say("fine", model="shop"), "up")
    eve = api.user("eve", key=new_key("theirs"))
    rate(eve, eve.say("find", model="shop"))
    return SimpleNamespace(old=old, first=first, second=second, bank=bank)


def shown(reply):
    """The response ids of a list's rows."""
    return [row.kept_turn.response_id for row in reply.context["cl"].result_list]


def test_the_command_the_route_and_the_admin_list_the_same_turns(bad, operator, settings):
    settings.AGENTHOST_BATCH_SIZE = 2
    ops, viewer = operator(), admin.operator("vic", "viewer", "default")
    cases = [
        ({}, [bad.bank, bad.second, bad.first, bad.old]),
        ({"agent": "shop"}, [bad.second, bad.first, bad.old]),
        ({"agent": "shop", "version": "1"}, [bad.first, bad.old]),
        ({"version": "1", "days": 7}, [bad.bank, bad.first]),
        ({"agent": "nobody"}, []),
    ]
    for name in LISTS:
        for query, expected in cases:
            options = [f"--{key.replace('version', 'agent-version')}={value}" for key, value in query.items()]
            printed = listed(name, *options)
            assert [one["response_id"] for one in printed] == expected, (name, query)
            assert ok(ops.get(f"/{name}", params=query))["data"] == printed
            assert shown(viewer.get(admin.path_of(name, **query))) == expected
        assert shown(viewer.get(admin.path_of(name, agent="\0", version="\0", days="x"))) == []

    [session] = rows(Session, key="talk")
    about = {"user": "alice", "agent": "shop", "agent_version": "1", "session": session.id}
    assert listed()[2].items() >= {**about, "rating": "down", "has_comment": True}.items()
    assert [one["has_comment"] for one in listed("feedback", "--rating", "up")] == [False]
    assert len(ok(ops.get("/feedback?rating=up"))["data"]) == 1
    assert listed("tool_failures")[2].items() >= {**about, "tool": "find"}.items()
    assert command("tool_failures").splitlines()[0].endswith(f"alice  bank v1  {bad.bank}  pay")
    with pytest.raises(CommandError, match="--days"):
        command("feedback", "--days", "0")


def test_pages_go_on_after_a_rating_that_was_withdrawn_and_through_equal_times(alice, bad, operator):
    ops = operator()
    change(Feedback, {"created_at": clock.now()})
    first = ok(ops.get("/feedback?limit=2"))
    ok(alice.http.delete(route({"id": first["data"][-1]["response_id"]})))

    rest = ok(ops.get("/feedback", params={"after": first["last_id"]}))

    assert (first["has_more"], rest["has_more"]) == (True, False)
    assert [one["response_id"] for one in first["data"] + rest["data"]] == [*vars(bad).values()][::-1]
    assert refusal(ops.get("/feedback?after=7")) == (400, "invalid_value")
    assert len(ok(ops.get("/feedback", params={"after": f"{'9' * 17}-{'9' * 18}"}))["data"]) == 3


def test_each_figure_of_the_dashboard_leads_to_a_list_of_that_many(bad):
    viewer = admin.operator("vic", "viewer")
    for query, tiles in [
        ({}, "failed tool 5 Rated down: 5 of 6 83.3%"),
        ({"days": 7, "tenant": tenant().id}, "failed tool 3 Rated down: 3 of 4 75%"),
    ]:
        page = viewer.get(admin.path_of("index", **query))
        assert tiles in admin.words(page)
        figures = re.findall(r'href="(/admin/(?:feedback|tool-failures)/\?[^"]*)">\D*(\d+)', page.text)
        assert len(figures) == 2 + 3 * 2
        for href, count in figures:
            assert len(shown(viewer.get(html.unescape(href)))) == int(count), href
    assert "bank 1 0 1 100% shop 1 0 1 100% shop 2 1 1 50%" in admin.words(page)
    assert "Rated down: 1 of 1" in admin.words(admin.operator("tom", "viewer", "theirs").get("/admin/"))
    assert [Rate(*pair).percent_down for pair in ((0, 0), (1, 0), (9999, 1))] == ["—", "0%", "0.1%"]


@pytest.mark.sqlite_only
def test_a_comment_shows_only_after_a_reveal_and_as_text(bad, operator):
    auditor, ids = admin.operator("aud", "auditor"), {"session_id": rows(Session, key="talk")[0].id}
    before = [auditor.get(admin.path_of(name, ids)).text for name in (*LISTS, "session", "index")]
    assert admin.SECRET not in "".join([*before, operator().get("/feedback").text, command("feedback")])

    after = auditor.post(admin.path_of("session_reveal", ids), {"reason": "T-1"}, follow=True)

    assert COMMENT in admin.words(after)
    assert "<img" not in after.text


@pytest.mark.sqlite_only
def test_a_failed_tool_stays_listed_after_its_session_is_deleted(alice, bad):
    ok(alice.http.delete("/conversations/talk"))

    page = admin.words(admin.operator("vic", "viewer").get(admin.path_of("tool_failures")))

    assert f"{bad.first[-8:]} deleted find " in page


@pytest.mark.sqlite_only
def test_an_index_finds_and_orders_each_list(bad, operator):
    # SQLite keeps no statistics here, so it plans for a few rows as it does for millions.
    viewer = admin.operator("vic", "viewer")
    queries = [{}, {"days": 7}, {"tenant": tenant().id}, {"agent": "shop"}, {"agent": "shop", "version": "1"}]
    with CaptureQueriesContext(connection) as captured:
        viewer.get("/admin/")
        for name in LISTS:
            listed(name, "--agent", "shop")
            for query in queries:
                viewer.get(admin.path_of(name, **query))
    ours = [one["sql"] for one in captured if re.search('FROM "sessions_app_(feedback|action)"', one["sql"])]
    assert len(ours) > 20
    for sql in ours:
        with connection.cursor() as cursor:
            plan = str(cursor.execute(f"EXPLAIN QUERY PLAN {sql}").fetchall())
        assert not re.search(r"SCAN sessions_app_\w+'|action_by_", plan), (sql, plan)
        # One page's own turns are looked up by id.
        assert "FOR ORDER BY" not in plan or '"turn_id" IN' in sql, (sql, plan)
