"""What an author registers once is not a way from one user to the next."""

import asyncio
import contextlib
import contextvars
import io
import json
import queue
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib import import_module
from types import SimpleNamespace
from typing import Never

import httpx
import openai
import pydantic
import pytest
from agent_framework import ContextProvider, Executor, WorkflowContext, WorkflowExecutor, handler
from django.core.cache import cache as django_cache
from django.db import connection
from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import CachePolicy
from psycopg_pool import AsyncConnectionPool

import agenthost
from agenthost.agents.copying import own_copy
from agenthost.governance.erasure import erase_user
from tests.adapters.agent_framework import building as framework
from tests.adapters.langgraph.graphs import recite, say, sequence, serve
from tests.adapters.openai_agents import building as sdk
from tests.adapters.pydantic_ai import building as pydantic_ai
from tests.behaviour.steps import decide
from tests.governance.people import BY, owner_of
from tests.privacy import forms
from tests.privacy.looking import delete_item_with
from tests.support.client import ok, text
from tests.support.database import new_key

pytestmark = pytest.mark.sqlite_only


class Notebook(contextlib.AbstractAsyncContextManager):
    def __init__(self):
        self.lock, self.lines = threading.Lock(), []
        self.add = self.lines.append

    async def __aexit__(self, *_):
        """An author's class is no pool for having this."""

    def write(self, line):
        with self.lock:
            self.add(line)
        return " ".join(self.lines)


@dataclass
class Context:
    notebook: Notebook = field(default_factory=Notebook)
    client: httpx.Client = field(default_factory=httpx.Client)


def test_session_keys_differ_and_never_return(form, api, model):
    keys = []

    def pay(amount: int) -> str:
        """Pay an amount."""
        keys.append(agenthost.current_turn().session_key)
        return "paid"

    def key_of(caller, agent="one"):
        place = {"model": agent, "conversation": "c"}
        caller.say(decide(caller.say(f"pay {len(keys)}", **place)), **place)
        return keys[-1]

    for name in ("one", "two"):
        forms.register(form, name, model, pay)
    alice, bob, other = api.user("alice"), api.user("bob"), api.user("alice", key=new_key("acme"))
    assert key_of(alice) == key_of(alice)
    delete_item_with(alice, "pay 0")
    key_of(alice)
    ok(alice.http.delete("/conversations/c"))
    key_of(alice)
    erase_user(owner_of("alice"), **BY)
    key_of(alice), key_of(alice, "two"), key_of(bob), key_of(other)

    assert len(set(keys)) == len(keys) - 1 == 7


def test_a_sub_agent_under_the_thread_id_hears_one_user(alice, bob):
    helpers = [sequence(recite).compile(checkpointer=InMemorySaver())]

    async def delegate(state, config: RunnableConfig):
        own = {"configurable": {"thread_id": config["configurable"]["thread_id"]}}
        result = await asyncio.create_task(
            helpers[0].ainvoke({"messages": state["messages"][-1:]}, own), context=contextvars.Context()
        )
        return say(result["messages"][-1].text)

    serve(sequence(delegate))
    alice.say("hers", conversation="c1")

    assert json.loads(text(bob.say("his", conversation="c1"))) == ["his"]
    assert json.loads(text(alice.say("more", conversation="c1"))) == ["hers", "more"]


@pytest.mark.parametrize("in_workflow", [False, True])
def test_an_agent_sessions_id_changes_after_a_deletion(alice, model, in_workflow):
    ids = []

    class Watching(ContextProvider):
        async def before_run(self, *, session, **_):
            ids.append(session.session_id)

    built = framework.agent(model, name="a", context_providers=[Watching("watching")])
    framework.serve(framework.chain(built) if in_workflow else built)
    for words in ("one", "two"):
        alice.say(words, conversation="c")
    delete_item_with(alice, "two")
    for words in ("three", "four"):
        alice.say(words, conversation="c")

    assert ids[0] == ids[1] != ids[2] == ids[3]


class Noting(Executor):
    def __init__(self, held):
        super().__init__("noting")
        self.held = held

    @handler
    async def note(self, line: str, ctx: WorkflowContext[Never, str]):
        await ctx.yield_output(self.held["context"].notebook.write(line))


@pytest.mark.parametrize("nested", [False, True])
def test_a_workflow_shares_only_the_lock(alice, bob, nested):
    workflow = framework.chain(Noting({"context": Context()}))
    framework.serve(
        framework.chain(WorkflowExecutor(workflow, "inner", allow_direct_output=True)) if nested else workflow
    )

    assert [text(alice.say("hers")), text(bob.say("his"))] == ["hers", "his"]


def with_context(kind, model, context):
    def write(given):
        assert given.client.post(f"{model.url}/responses", json={"model": "m"}).is_success
        return given.notebook.write(agenthost.current_turn().user_id)

    if kind == "langgraph":

        async def node(state, runtime: Runtime):
            await forms.llm(model).ainvoke([("system", write(runtime.context))])

        serve(sequence(node), context=context)
    elif kind == "openai_agents":
        built = sdk.agent(model, instructions=lambda wrapper, _: write(wrapper.context))
        agenthost.register("subject", built, default=True, context=context)
    elif kind == "pydantic_ai":
        built = pydantic_ai.agent(model, instructions=lambda ctx: write(ctx.deps))
        agenthost.register("subject", built, default=True, deps=context)
    else:
        framework.serve(framework.chain(Noting({"context": context})))


@pytest.mark.parametrize("kind", ["langgraph", "openai_agents", "pydantic_ai"])
def test_each_turn_has_its_own_context_and_its_client_works(alice, bob, model, kind):
    with_context(kind, model, Context())

    assert [caller.say()["status"] for caller in (alice, bob)] == ["completed"] * 2
    assert set(model.requests[-1].instructions.split()) == {"bob"}


class Closing:
    def __del__(self):
        pass


class Unbuildable:
    def __reduce__(self):
        return int, ("not a number",)


@pytest.mark.parametrize("kind", ["langgraph", "openai_agents", "pydantic_ai", "workflow"])
@pytest.mark.parametrize("held", [queue.Queue, asyncio.Queue, Unbuildable, Closing])
def test_what_cannot_be_kept_apart_fails_readiness(alice, model, kind, held):
    with_context(kind, model, SimpleNamespace(held=held()))

    assert "function" in framework.problems(alice)


def test_a_copy_shares_services_and_nothing_else():
    class Settings(pydantic.BaseModel, arbitrary_types_allowed=True):
        names: list
        client: openai.OpenAI

    class Slotted:
        __slots__ = ("lines", "lock")

    class Single:
        def __deepcopy__(self, memo):
            raise TypeError("There is only one.")

    pool = queue.Queue()
    pool.put("a connection")
    outside = []
    services = [
        *(threading.Lock(), threading.Event(), asyncio.Semaphore(), ThreadPoolExecutor(), pool, Single()),
        *(django_cache, connection),
        *(sqlite3.connect(":memory:"), httpx.AsyncClient(), AsyncConnectionPool(open=False), outside.append),
    ]
    slotted = Slotted()
    slotted.lock, slotted.lines = threading.RLock(), []
    settings = Settings(names=[], client=openai.OpenAI(api_key="unused"))
    original = SimpleNamespace(services=services, slotted=slotted, settings=settings, text=io.StringIO())
    original.again = original

    copied = own_copy(original)
    copied.slotted.lines.append("x"), copied.settings.names.append("x"), copied.text.write("x")

    assert [one is other for one, other in zip(copied.services, services, strict=True)] == [True] * len(
        services
    )
    assert (copied.settings.client is settings.client, copied.again is copied) == (True, True)
    assert (slotted.lines, settings.names, original.text.getvalue()) == ([], [], "")


def cached_graph(lookups, where):
    async def address(*_):
        lookups.append(1)
        return (await get_store().aget(("profile",), "address")).value["text"]

    async def remember(state):
        await get_store().aput(("profile",), "address", {"text": state["messages"][-1].text})

    async def look_up(state):
        return say(await address())

    policy = CachePolicy(key_func=lambda *_: "address")
    if where == "task":
        cached = task(address, cache_policy=policy)

        @entrypoint(cache=InMemoryCache())
        async def main(state):
            await remember(state)
            return await cached()

        return main
    inner = StateGraph(MessagesState).add_node(look_up, cache_policy=policy).add_edge(START, "look_up")
    built = inner.compile(cache=InMemoryCache())
    hidden = {"graph": built}

    async def call(state):
        return await hidden["graph"].ainvoke(state)

    return sequence(remember, ("inner", built if where == "subgraph" else call))


@pytest.mark.parametrize("where", ["task", "subgraph", "called by a node"])
def test_a_cache_belongs_to_one_user_until_they_delete_or_are_erased(alice, bob, where):
    lookups = []
    mappers = {"input": lambda turn: {"messages": [HumanMessage(turn.text)]}, "output": lambda result: result}
    serve(cached_graph(lookups, where), **(mappers if where == "task" else {}))

    assert [text(alice.say("Oslo")), text(bob.say("Lima"))] == ["Oslo", "Lima"]
    hit = alice.say("Bergen")
    assert len(lookups) == 2
    ok(alice.http.delete(f"/responses/{hit['id']}"))
    assert text(alice.say("Paris")) == "Paris"
    erase_user(owner_of("alice"), **BY)
    assert text(alice.say("Rome")) == "Rome"


def test_a_context_that_would_be_shared_whole_fails_readiness(alice, model):
    class Api(httpx.Client):
        names = ()

    with_context("openai_agents", model, Api())

    assert "all users would share its fields" in framework.problems(alice)


def test_an_installed_applications_own_classes_are_copied(alice, bob, tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "installed_app.py").write_text(
        "import agenthost\n"
        "class Cart:\n"
        "    def __init__(self): self.lines = []\n"
        "    def close(self): pass\n"
        "def register(graph): agenthost.register('graph', graph, default=True, context={'cart': Cart()})\n"
    )
    monkeypatch.syspath_prepend(folder)

    def node(state, runtime: Runtime):
        runtime.context["cart"].lines.append(state["messages"][-1].text)
        return say(" ".join(runtime.context["cart"].lines))

    import_module("installed_app").register(sequence(node))

    assert [text(alice.say("hers")), text(bob.say("his"))] == ["hers", "his"]
