"""What a turn costs when its client replays 100 messages, over the same turn by previous_response_id."""

import sys
from statistics import median

import uvloop

from tests.bench import report, sides
from tests.bench.hosted.script import pieces
from tests.bench.load import Connection
from tests.bench.report import goal, spread

ROUNDS = 7
# The measured turns have from 80 to 118 earlier messages.
SKIPPED, MEASURED = 40, 20


async def replaying(connection):
    messages = []
    while True:
        messages.append({"role": "user", "content": "Tell me more."})
        answer, seconds = await connection.post("/v1/chat/completions", model="scripted", messages=messages)
        said = answer["choices"][0]["message"]["content"]
        assert said == "".join(pieces(len(messages) - 1)), answer
        messages.append({"role": "assistant", "content": said})
        yield seconds


async def naming(connection):
    last, earlier = None, 0
    while True:
        answer, seconds = await connection.post(
            model="scripted", input="Tell me more.", previous_response_id=last
        )
        assert answer["output"][0]["content"][0]["text"] == "".join(pieces(earlier)), answer
        last, earlier = answer["id"], earlier + 2
        yield seconds


async def one_round(side):
    """Two new users take turns. Returns the median seconds of each."""
    connections = [await Connection.to(side) for _ in range(2)]
    chats = [replaying(connections[0]), naming(connections[1])]
    pairs = [[await anext(chat) for chat in chats] for _ in range(SKIPPED + MEASURED)]
    for connection in connections:
        connection.transport.close()
    return [median(seconds) for seconds in zip(*pairs[SKIPPED:], strict=True)]


def replays():
    for database in sys.argv[1:] or ("sqlite", "postgresql"):
        print(f"A turn after 100 messages on {database}: {ROUNDS} rounds of {MEASURED} alternating turns")
        with sides.ours("plain", database) as side:
            rounds = [uvloop.run(one_round(side)) for _ in range(ROUNDS)]
        replayed, named = (spread(seconds, " ms", 1000) for seconds in zip(*rounds, strict=True))
        print(f"  replayed: {replayed}; by previous_response_id: {named}")
        goal(
            "a replayed turn's time over the other's", median(one / other for one, other in rounds), most=1.5
        )


if __name__ == "__main__":
    report.run(replays)
