"""A read costs what it returns. Each test compares the database's work with some data and ten times more."""

from functools import partial

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

import agenthost
from agenthost.governance import audit_log, erasure
from agenthost.resources import paging
from checkpoints_app.models import Checkpoint
from sessions_app import cursors
from sessions_app.models import Approval, AuditEntry, Item, Memory, Session, Tenant, Turn
from tests.adapters.langgraph.graphs import say, sequence, serve
from tests.neighbours.bulk_rows import add_audit_entries, add_conversations, add_turns, copy, last_id, owners
from tests.neighbours.costs import meter
from tests.support.admin import operator, path_of, words
from tests.support.agents import payer
from tests.support.client import decide, text
from tests.support.database import change, new_key, rows

# Enough that PostgreSQL prefers an index wherever it has one.
SOME = 600


@pytest.fixture
def cost(api, monkeypatch):
    return meter(api, monkeypatch)


def before_and_after(cost, grow, reads):
    """The cost of each of `reads()`, by name, with SOME data and with ten times as much."""
    costs = []
    for count in (SOME, 9 * SOME):
        grow(count)
        # Statistics, as autovacuum would make them. Dead rows would change the plans, and so would
        # the order on disk, which depends on the gaps that earlier tests left.
        if cursors.is_postgresql():
            with connection.cursor() as cursor:
                for model in (Session, Turn, Item, Approval, Memory, Checkpoint):
                    table = model._meta.db_table
                    cursor.execute(f"CLUSTER {table} USING {table}_pkey")
                    cursor.execute(f"ANALYZE {table}")
        costs.append({name: cost(read) for name, read in reads().items()})
    return {name: (costs[0][name], costs[1][name]) for name in costs[0]}


def assert_flat(cost, grow, reads):
    # The slack allows for another plan. Reading each new row even once would add 5,400.
    assert not {
        name: (few, many)
        for name, (few, many) in before_and_after(cost, grow, reads).items()
        if many["work"] > few["work"] + SOME or many["statements"] > few["statements"] + 1
    }


def page(caller, path, size=20, **query):
    def read():
        assert len(caller.get(path, **query)["data"]) == size

    return read


@pytest.fixture
def ann(api):
    agenthost.register("plain", lambda turn: "Hello", default=True)
    return api.user("ann", key=new_key())


@pytest.fixture
def paid(ann):
    """Ask for it before `cost`, which stops the upkeep that an approval waits for."""
    payer()
    where = {"model": "payer", "conversation": "paid"}
    assert ann.say(decide(ann.say("5", **where)), **where)["status"] == "completed"


def test_the_list_of_conversations_costs_the_same_however_long_they_are(ann, paid, cost):
    first, [approval] = ann.say("the first words", conversation="long"), rows(Approval)
    ann.http.post("/conversations")

    def grow(count):
        add_turns(first, count)
        copy(approval, count, public_id=f"'mcpr_' || ({last_id(Approval)} + n)")

    assert_flat(cost, grow, lambda: {"list": page(ann, "/conversations", 3)})
    assert [one["preview"] for one in ann.get("/conversations")["data"]] == ["", "the first words", "5"]


def test_a_page_of_conversations_costs_the_same_however_many_there_are(ann, cost):
    ann.say(conversation="first")

    def reads():
        middle = rows(Session, id=last_id(Session) - SOME // 2)[0].key
        return {
            (order, *query): page(ann, "/conversations", order=order, **query)
            for order in ("asc", "desc")
            for query in ({}, {"after": middle}, {"agent": "plain"})
        }

    assert_flat(cost, add_conversations, reads)


@pytest.mark.parametrize("listed", ["items", "input_items", "input_items of a chain"])
def test_a_page_of_items_costs_the_same_however_long_the_history_is(ann, cost, listed):
    first, tips = ann.say(conversation=None if "chain" in listed else "long"), []
    start = last_id(Item)

    def reads():
        path = "/conversations/long/items" if listed == "items" else f"/responses/{tips[-1]}/input_items"
        middle = f"msg_{(start + last_id(Item)) // 2}"
        found = {
            (order, *query): page(ann, path, order=order, **query)
            for order in ("asc", "desc")
            for query in ({}, {"after": middle})
        }
        return found | ({"one item": lambda: ann.get(f"{path}/{middle}")} if listed == "items" else {})

    assert_flat(cost, lambda count: tips.append(add_turns(first, count)), reads)


@pytest.mark.sqlite_only  # PostgreSQL sorts the ids of a whole turn, whose size has a limit.
def test_a_page_of_items_costs_the_same_however_many_one_turn_has(ann, cost):
    ann.say(conversation="wide")
    first = ann.say(conversation="wide")
    item = rows(Item)[-1]

    def reads():
        middle = f"msg_{(item.id + last_id(Item)) // 2}"
        return {
            "newest": page(ann, "/conversations/wide/items"),
            "oldest": page(ann, "/conversations/wide/items", order="asc"),
            "middle": page(ann, "/conversations/wide/items", after=middle),
            "input": page(ann, f"/responses/{first['id']}/input_items", 3),
        }

    assert_flat(cost, lambda count: copy(item, count, public_id=f"'msg_' || ({last_id(Item)} + n)"), reads)


@pytest.mark.parametrize("by", ["chain", "chain from 1.0.0", "conversation"])
def test_pages_hold_exactly_their_own_branch(ann, by, monkeypatch):
    monkeypatch.setattr(paging, "_TURNS_AT_ONCE", 2)

    def agent(turn):
        if turn.text == "fail":
            raise RuntimeError
        return turn.text.upper()

    agenthost.register("echo", agent)
    said, last = [], None
    for word in ["a", "b", "fail", "c", "d", "fail", "e", "f", "g"]:
        if word in "dg":
            ann.say("aside", after=ann.say("aside", after=last))
        where = {"conversation": "c"} if by == "conversation" else {"after": last}
        last = ann.say(word, model="echo", **where)
        said += [] if word == "fail" else [word, word.upper()]
    ann.say("later", after=last)
    if "1.0.0" in by:
        change(Turn, {"line_start": None})

    def walk(path, **query):
        found = ann.get(path, limit=3, **query)
        rest = walk(path, **query | {"after": found["last_id"]}) if found["has_more"] else []
        return [item["content"][0]["text"] for item in found["data"]] + rest

    lists = {f"/responses/{last['id']}/input_items": said[:-1]}
    for path, wanted in (lists | ({"/conversations/c/items": said} if by == "conversation" else {})).items():
        assert walk(path, order="asc") == wanted == walk(path, order="desc")[::-1]


def test_a_turn_notes_since_when_its_session_has_had_no_other_branch(ann):
    first = ann.say()
    second = ann.say(after=first)
    ann.say(conversation="another")
    third = ann.say(after=second)
    fork = ann.say(after=second)
    ann.say(after=ann.say(after=fork))
    ann.say(after=third)
    ids = [turn.id for turn in rows(Turn)]
    starts = [turn.line_start and ids.index(turn.line_start) for turn in rows(Turn)]
    assert starts == [None, 0, None, 0, None, 4, 4, None]


def test_ending_a_turn_costs_the_same_however_many_branches_its_session_has(ann, cost):
    first = ann.say()
    grow = partial(add_turns, first, branches=True)
    assert_flat(cost, grow, lambda: {"turn": partial(ann.say, after=first)})


def searching_graph():
    async def node(state, runtime):
        verb, *namespace = state["messages"][-1].text.split()
        if verb == "put":
            await runtime.store.aput(tuple(namespace[:-1]), namespace[-1], {"n": 1})
            return say("")
        found = await runtime.store.asearch(tuple(namespace), limit=int(verb))
        return say(" ".join(item.key for item in found))

    serve(sequence(node))


def test_a_search_of_the_store_costs_the_same_however_much_it_holds(api, cost):
    searching_graph()
    ann = api.user("ann", key=new_key())
    for place in ("profile name", "notes old buried", "notes new note"):
        ann.say(f"put {place}")
    found = {
        "": "note",
        "notes": "note",
        "notes new": "note",
        "notes old": "buried",
        "profile": "name",
        "no": "",
    }
    note = rows(Memory)[-1]

    def search(namespace):
        def read():
            assert text(ann.say(f"1 {namespace}")) == found[namespace]

        return read

    def grow(count):
        copy(note, count)
        # A turn does more than search, and PostgreSQL would scan these tables whole while they are tiny.
        add_turns(ann.say("1 no"), count)

    assert_flat(cost, grow, lambda: {namespace: search(namespace) for namespace in found})


def test_a_search_finds_the_newest_across_many_namespaces_and_entries_from_before_folders(api):
    searching_graph()
    ann = api.user("ann")
    ann.say("put notes 0 unfiled")
    ann.say("put other elsewhere")
    change(Memory, {"folder": None})
    for number in range(12):
        ann.say(f"put notes {number} k{number}")
        if number in (2, 11):  # Few namespaces are read one by one, and many in one sweep.
            wanted = [*(f"k{n}" for n in range(number, -1, -1)), "unfiled"]
            assert text(ann.say("50 notes")).split() == wanted
            assert text(ann.say("2 notes")).split() == wanted[:2]
    assert text(ann.say("50 notes 0")) == "k0 unfiled"


def branching_session(ann):
    """Returns a function that adds branches, each with a checkpoint, and the path of the session's page."""

    @agenthost.agent("saver")
    async def run(turn):
        await turn.checkpoints.save("step")
        yield "saved"

    first = ann.say(model="saver")
    [session], [checkpoint] = rows(Session), rows(Checkpoint)

    def grow(count):
        turn, position = last_id(Turn), last_id(Checkpoint) - checkpoint.id + 1
        add_turns(first, count, branches=True)
        copy(checkpoint, count, turn_id=f"{turn} + n", position=f"{position} + n", parent="1")
        change(Session, {"checkpoint_count": position + count})

    return grow, path_of("session", {"session_id": session.id})


def test_the_admins_page_of_a_session_only_counts_the_branches_that_it_does_not_show(ann, cost):
    admin, (grow, path), sizes = operator("root", "administrator"), branching_session(ann), []

    def show(**query):
        def read():
            reply = admin.get(path, query)
            assert "Branch" in words(reply)
            assert "turn" not in query or f'id="turn-{query["turn"]}"' in reply.text
            if query:  # The last page is not full.
                sizes.append(len(reply.content))

        return read

    def reads():
        by_turn = show(turn=last_id(Turn) - 30)
        return {"newest": show(), "first": show(page=1), "later": show(page=20), "by turn": by_turn}

    # The totals and a turn's number are counted, which takes a few steps for each turn.
    counting = 5 if cursors.is_postgresql() else 20
    for name, (few, many) in before_and_after(cost, grow, reads).items():
        assert many["statements"] == few["statements"], name
        assert many["work"] - few["work"] < counting * 9 * SOME, (name, few, many)
    assert max(sizes) < 1.2 * min(sizes)


@pytest.mark.parametrize("erased", ["user", "tenant"])
def test_verifying_the_audit_log_after_an_erasure_takes_no_query_for_each_entry(api, erased, settings):
    settings.AGENTHOST_BATCH_SIZE = 500
    agenthost.register("plain", lambda turn: "Hello", default=True)
    for name in ("few", "many", "stays"):
        api.user(name, key=new_key(name)).say()
    few, many, stays = owners()
    queries = []
    for owner, count in ((few, 40), (many, 400)):
        add_audit_entries(owner, count)
        if erased == "user":
            erasure.erase_user(owner, actor="test", reason="Asked.")
        else:
            erasure.erase_tenant(Tenant.objects.get(name=owner.tenant), actor="test", reason="Asked.")
        with CaptureQueriesContext(connection) as captured:
            assert audit_log.verify().problem == ""
        queries.append(len(captured))
    assert AuditEntry.objects.filter(action="reveal", reason=b"").count() == 440
    assert queries[0] == queries[1]

    # Others' erasures, on the same page of the log, do not excuse an emptied reason.
    add_audit_entries(stays, 1)
    AuditEntry._base_manager.filter(subject=stays.id).update(reason=b"", reason_salt=b"")
    assert "was altered" in audit_log.verify().problem
