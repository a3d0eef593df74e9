"""A load client that is light enough to share two cores with its server. It checks every reply."""

import asyncio
import time
import uuid
from dataclasses import dataclass

import httptools
import msgspec
import uvloop

from tests.bench.hosted.script import PIECES, pieces

DELTA = b"event: response.output_text.delta"


class Connection(asyncio.Protocol):
    """One kept-alive connection, with one request at a time."""

    @classmethod
    async def to(cls, side):
        _, connection = await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", side.port)
        connection.side, connection.user = side, uuid.uuid4().hex
        return connection

    def connection_made(self, transport):
        self.transport, self.parser, self.done = transport, httptools.HttpResponseParser(self), None

    def connection_lost(self, error):
        if self.done and not self.done.done():
            self.done.set_exception(ConnectionError(self.body[-300:]))

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_body(self, data):
        self.body += data
        if self.first_text_at is None and DELTA in self.body:
            self.first_text_at = time.perf_counter()

    def on_message_complete(self):
        self.done.set_result(None)

    async def send(self, path, fields):
        """Returns when it was sent, once the whole answer is in `body`."""
        sent = msgspec.json.encode(fields)
        head = (
            f"POST {path} HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/json\r\n"
            f"authorization: Bearer {self.side.key}\r\nx-agent-user-id: {self.user}\r\n"
            f"content-length: {len(sent)}\r\n\r\n"
        )
        self.body, self.first_text_at = bytearray(), None
        self.done, started = asyncio.get_running_loop().create_future(), time.perf_counter()
        self.transport.write(head.encode() + sent)
        await self.done
        return started

    async def post(self, path=None, **fields):
        """Returns the answer and its seconds."""
        started = await self.send(path or self.side.path, fields)
        seconds = time.perf_counter() - started
        assert self.parser.get_status_code() == 200, self.body[-1000:]
        return msgspec.json.decode(self.body), seconds

    async def turn(self, earlier_messages, **fields):
        """Stream a turn. Returns its id and the seconds to its first text."""
        fields = {"model": "scripted", "input": "Tell me more.", "stream": True, **fields}
        started = await self.send(self.side.path, fields)
        _, completed, rest = self.body.rpartition(b"event: response.completed")
        assert completed, self.body[-1000:]
        response = msgspec.json.decode(rest.partition(b"data: ")[2].partition(b"\n")[0])["response"]
        assert response["output"][-1]["content"][0]["text"] == "".join(pieces(earlier_messages)), response
        assert self.body.count(DELTA) == PIECES
        return response["id"], self.first_text_at - started


@dataclass
class Result:
    turns_per_second: float
    cpu_per_turn: float
    first_text: list[float]


def chains(side, users, turns):
    """Each of `users` new users sends `turns` chained turns, as fast as the side answers."""

    async def chain():
        connection, place, waits = await Connection.to(side), {}, []
        for number in range(turns):
            place["previous_response_id"], wait = await connection.turn(2 * number, **place)
            waits.append(wait)
        connection.transport.close()
        return waits

    async def everyone():
        return await asyncio.wait_for(asyncio.gather(*(chain() for _ in range(users))), 600)

    cpu, started = side.cpu_seconds(), time.perf_counter()
    waits = [wait for one in uvloop.run(everyone()) for wait in one]
    return Result(
        len(waits) / (time.perf_counter() - started), (side.cpu_seconds() - cpu) / len(waits), waits
    )
