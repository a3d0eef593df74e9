import json

import pytest
from langgraph.config import get_store

import agenthost
from agenthost.testing import AgentFailed
from tests.adapters.langgraph.graphs import say, sequence, serve


def test_a_namespace_leads_to_no_other_users_or_agents_memory(host):
    def swap(state, runtime):
        before = runtime.store.search(())
        runtime.store.put(("users", "ann"), "note", {"text": state["messages"][-1].text})
        return say(json.dumps([item.value["text"] for item in before]))

    serve(sequence(swap))
    agenthost.register("other", sequence(swap))
    host.user("ann").send("hers")

    assert host.user("ben").send("his").text == "[]"
    assert host.user("ann", tenant="elsewhere").send("theirs").text == "[]"
    assert host.user("ann").send("apart", agent="other").text == "[]"
    assert host.user("ann").send("again").text == '["hers"]'


def test_the_store_gets_searches_lists_and_deletes(ann):
    async def use(state):
        store = get_store()
        await agenthost.current_turn().memory.put("a plain memory", 1)
        for number, namespace in enumerate([("a", "b"), ("a", "c"), ("ab",), ("a", "b")]):
            await store.aput(namespace, f"k{number}", {"n": number})
        first = await store.aget(("a", "b"), "k0")
        await store.aput(("a", "b"), "k0", {"n": 10})
        changed = await store.aget(("a", "b"), "k0")

        assert (changed.value, changed.namespace, changed.created_at) == (
            {"n": 10},
            ("a", "b"),
            first.created_at,
        )
        assert changed.updated_at > first.updated_at
        assert [item.key for item in await store.asearch(("a",))] == ["k0", "k3", "k1"]
        assert [item.key for item in await store.asearch(("a",), limit=1, offset=1)] == ["k3"]
        assert [item.key for item in await store.asearch((), filter={"n": {"$lt": 3}})] == ["k2", "k1"]
        assert await store.alist_namespaces(prefix=("a", "*")) == [("a", "b"), ("a", "c")]
        assert await store.alist_namespaces(max_depth=1) == [("a",), ("ab",)]
        await store.adelete(("ab",), "k2")
        assert await store.aget(("ab",), "k2") is None
        return say("checked")

    serve(sequence(use))
    assert ann.send("go").text == "checked"


def test_a_blocking_call_in_an_async_node_fails_instead_of_hanging(ann):
    async def block(state):
        get_store().get(("a",), "key")

    serve(sequence(block))
    with pytest.raises(AgentFailed, match="await the store's async methods"):
        ann.send("go")


def test_the_anonymous_user_has_no_store(host):
    serve(sequence(("read", lambda state: get_store().get(("a",), "key"))))
    with pytest.raises(AgentFailed, match="Memory needs a user"):
        host.user(None).send("go")


@pytest.mark.parametrize(
    ("use", "cure"),
    [
        (lambda store: store.search(("a",), query="tea"), "Register the graph with index="),
        (lambda store: store.put(("a",), "key", {"it": object()}), "The store takes JSON"),
    ],
)
def test_what_the_store_cannot_do_fails_with_its_cure(ann, use, cure):
    serve(sequence(("use", lambda state: use(get_store()))))
    with pytest.raises(AgentFailed, match=cure):
        ann.send("go")
