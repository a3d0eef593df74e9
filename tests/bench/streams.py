"""Many slow streams, all open at once on one web process."""

import asyncio
import resource
from collections import Counter

import psutil
import uvloop

from tests.bench import report, sides
from tests.bench.load import Connection
from tests.bench.report import goal


def open_streams():
    resource.setrlimit(resource.RLIMIT_NOFILE, (16_384, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    for count, database in ((2_000, "postgresql"), (10_000, "postgresql"), (10_000, "sqlite")):
        print(f"{count:,} streams of {count:,} new users on {database}: none ends until all are open")
        with sides.ours("plain", database) as side:
            finished, peak = uvloop.run(_stream_all(side, count))
        goal("streams that finished", finished, least=count)
        goal("peak MB", peak["megabytes"], most=600)
        goal("peak database connections", peak["connections"], most=10)
        goal("peak threads", peak["threads"], most=30)


async def _stream_all(side, count):
    connections = [await Connection.to(side) for _ in range(count)]
    streams = asyncio.gather(*(one.turn(0, model="slow", input=str(count)) for one in connections))
    peak = Counter()
    async with asyncio.timeout(600):
        while not streams.done():
            peak |= await asyncio.to_thread(_sample, side)
            await asyncio.wait([streams], timeout=1)
    return len(streams.result()), peak


def _sample(side):
    process = psutil.Process(side.process.pid)
    if side.postgres:
        [(connections,)] = side.postgres.sql("SELECT count(*) FROM pg_stat_activity WHERE usename = 'app'")
    else:
        connections = sum(file.path.endswith("agenthost.sqlite3") for file in process.open_files())
    return Counter(megabytes=side.megabytes(), threads=process.num_threads(), connections=connections)


if __name__ == "__main__":
    report.run(open_streams)
