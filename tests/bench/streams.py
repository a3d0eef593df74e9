"""Many slow streams, all open at once on one web process."""

import asyncio
import resource
import uuid
from collections import Counter
from itertools import product
from pathlib import Path

import msgspec
import psutil
import uvloop
from openai import AsyncOpenAI

from tests.bench import report, sides
from tests.bench.hosted.script import pieces
from tests.bench.load import Connection
from tests.bench.report import goal

STREAMS = 10_000


class WebSocket:
    """The openai SDK's own connection, which offers compression and sends pings."""

    @classmethod
    async def to(cls, client):
        self = cls()
        user = {"x-agent-user-id": uuid.uuid4().hex}
        self.connection = await client.responses.connect(extra_headers=user).enter()
        return self

    async def turn(self, earlier_messages, **fields):
        # Unstored, so that the host also has to remember it.
        await self.connection.send({"type": "response.create", "store": False, **fields})
        text = ""
        # The SDK's own parsing would take more time than the server does.
        while (event := msgspec.json.decode(await self.connection.recv_bytes()))[
            "type"
        ] != "response.completed":
            assert "error" not in event, event
            text += event.get("delta", "")
        assert text == "".join(pieces(earlier_messages))


async def over_sse(side, count):
    return [await Connection.to(side) for _ in range(count)]


async def over_websockets(side, count):
    client = AsyncOpenAI(base_url=f"http://127.0.0.1:{side.port}/v1", api_key=side.key)
    connections = []
    while left := count - len(connections):  # In waves, since a client gives a handshake only ten seconds.
        connections += await asyncio.gather(*(WebSocket.to(client) for _ in range(min(left, 100))))
    return connections


TRANSPORTS = {"server-sent events": over_sse, "WebSockets": over_websockets}


def open_streams():
    resource.setrlimit(resource.RLIMIT_NOFILE, (16_384, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    for transport, database in product(TRANSPORTS, ("postgresql", "sqlite")):
        print(f"{STREAMS:,} new users' streams over {transport} on {database}: none ends until all are open")
        with sides.ours("plain", database) as side:
            finished, peak = uvloop.run(stream_all(side, TRANSPORTS[transport], STREAMS))
        goal("streams that finished", finished, least=STREAMS)
        goal("peak MB", peak["megabytes"], most=584)
        goal("peak database connections", peak["connections"], most=10)
        goal("peak threads", peak["threads"], most=30)


async def stream_all(side, connect, count):
    connections = await connect(side, count)
    streams = asyncio.gather(*(one.turn(0, model="slow", input=str(count)) for one in connections))
    peak = Counter()
    async with asyncio.timeout(600):
        while not streams.done():
            await asyncio.wait([streams], timeout=1)
            peak |= await asyncio.to_thread(_sample, side)
    return len(streams.result()), peak


def _sample(side):
    process = psutil.Process(side.process.pid)
    if side.postgres:
        [(connections,)] = side.postgres.sql("SELECT count(*) FROM pg_stat_activity WHERE usename = 'app'")
    else:
        connections = sum(file.path.endswith("agenthost.sqlite3") for file in process.open_files())
    # The kernel's high-water mark, since a peak may fall between two samples.
    kilobytes = int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0])
    return Counter(megabytes=kilobytes * 1024 / 1e6, threads=process.num_threads(), connections=connections)


if __name__ == "__main__":
    report.run(open_streams)
