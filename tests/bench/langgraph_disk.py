"""The disk that a long LangGraph chat takes on PostgreSQL, here and with langgraph-checkpoint-postgres.

Both run the same graph, with the standard reducer, on the same messages of 200 characters. A size is what
every table has grown by, with its indexes and TOAST, so the host's includes its turns and items as well.
Afterwards a branch is taken from every turn, and must have exactly that turn's messages.
"""

import logging
import os
import random
import string
import sys
import tempfile
from typing import NamedTuple

import django
from langchain_core.messages import AIMessage
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START, MessagesState, StateGraph

import agenthost
from agenthost.testing import Host
from tests.bench import report
from tests.bench.report import goal
from tests.support.servers import Postgres

TURNS = 1000
_letters = random.Random(0)
WORDS = ["".join(_letters.choices(string.ascii_lowercase, k=_letters.randint(2, 9))) for _ in range(5000)]
# Ids below 16384 are PostgreSQL's own.
SIZE = """
    SELECT sum(pg_total_relation_size(oid)) FILTER (WHERE relkind = 'r')::bigint,
           sum(pg_relation_size(oid))::bigint
    FROM pg_class WHERE oid >= 16384 AND relkind <> 'S'
"""


class Size(NamedTuple):
    total: int
    # Without the free-space and visibility maps. Their fixed cost would flatter the rate of growth.
    data: int


def prose(seed):
    return " ".join(random.Random(seed).choices(WORDS, k=70))[:200]


def reply_to(texts):
    """Depends on every message, so that a state that reads back wrong gives another reply."""
    return prose("\n".join(texts))


def chat_graph():
    def reply(state):
        return {"messages": [AIMessage(reply_to(message.content for message in state["messages"]))]}

    return StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")


def script(turns):
    texts = []
    for number in range(turns):
        texts.append(prose(number))
        texts.append(reply_to(texts))
    return texts


def check(got, expected, what):
    if got != expected:
        sys.exit(f"Wrong reply from {what}.")


class Disk:
    def __init__(self, postgres, database):
        self.postgres, self.database = postgres, database
        self.empty = Size(*postgres.sql(SIZE, database)[0])

    def grown(self):
        total, data = self.postgres.sql(SIZE, self.database)[0]
        return Size(total - self.empty.total, data - self.empty.data)


def measure_host(postgres, texts):
    """The sizes at a tenth of the turns and at the end, each before and after pruning."""
    from django.core.management import call_command

    from tests.support.database import prune_now

    call_command("migrate", verbosity=0)
    agenthost.register("chat", chat_graph(), default=True)
    disk, turns, sizes, replies = Disk(postgres, "host"), len(texts) // 2, [], []
    with Host() as host:
        last = host.user("alice")
        for number in range(turns):
            last = last.send(texts[2 * number])
            check(last.text, texts[2 * number + 1], f"turn {number + 1}")
            replies.append(last)
            if number + 1 in (turns // 10, turns):
                before = disk.grown()
                prune_now()
                postgres.sql("VACUUM", "host")
                sizes.append((before, disk.grown()))
        for number, reply in enumerate(replies, 1):
            expected = reply_to([*texts[: 2 * number], "branch"])
            check(reply.send("branch").text, expected, f"the branch at turn {number}")
    return sizes


def measure_peer(postgres, texts):
    with PostgresSaver.from_conn_string(postgres.create_database("peer")) as saver:
        saver.setup()
        disk, graph = Disk(postgres, "peer"), chat_graph().compile(checkpointer=saver)
        for number in range(0, len(texts), 2):
            state = graph.invoke(
                {"messages": [("user", texts[number])]}, {"configurable": {"thread_id": "1"}}
            )
            check(state["messages"][-1].content, texts[number + 1], "the peer")
    postgres.sql("VACUUM", "peer")
    return disk.grown()


def long_chat():
    texts = script(TURNS)
    with Postgres() as postgres, tempfile.TemporaryDirectory() as folder:
        os.environ.update(
            DATABASE_URL=postgres.create_database("host"),
            AGENTHOST_DATA_DIR=folder,
            DJANGO_SETTINGS_MODULE="agenthost.settings",
            LANGSMITH_TRACING="false",
        )
        django.setup()
        logging.disable(logging.INFO)
        early, final = measure_host(postgres, texts)
        peer = measure_peer(postgres, texts)

    print(f"langgraph-checkpoint-postgres, {TURNS:,} turns: {peer.total / 1e6:.1f} MB")
    for when, small, large in zip(("before pruning", "after pruning and VACUUM"), early, final, strict=True):
        print(f"agenthost {when}: {large.total / 1e6:.2f} MB")
        goal("the peer's size over ours", peer.total / large.total, least=100)
        goal(f"our pages over those at {TURNS // 10} turns", large.data / small.data, most=15)
    print("A branch from each turn had the right messages.")


if __name__ == "__main__":
    report.run(long_chat)
