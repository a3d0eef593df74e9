"""Ordinary users alone, and then beside one who does all the harm that a caller can."""

import asyncio
import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles

import uvloop

from tests.bench import report, sides
from tests.bench.load import Connection
from tests.bench.report import goal

USERS, SECONDS, CHAIN = 16, 30, 10
MOST_MEGABYTES = 600


def beside_a_noisy_user():
    for database in ("sqlite", "postgresql"):
        print(f"{USERS} users on {database}, each in chains of {CHAIN} turns for {SECONDS} s")
        with sides.ours("plain", database) as side:
            uvloop.run(_ordinary_users(side, 2))
            alone, _ = _measure("alone", side)
            with _noisy_user(side):
                beside, failed = _measure("beside the noisy user", side)
            peak = _peak_megabytes(side)
        goal("their turns that failed", failed, most=0)
        goal("their p99, as a multiple of alone", beside / alone, most=3)
        goal("peak MB", peak, most=MOST_MEGABYTES)


def _measure(name, side):
    seconds, failed = uvloop.run(_ordinary_users(side, SECONDS))
    p99 = quantiles(seconds, n=100)[-1]
    print(
        f"  {name}: {len(seconds):,} turns, median {median(seconds) * 1000:.0f} ms, p99 {p99 * 1000:.0f} ms"
    )
    return p99, failed


async def _ordinary_users(side, duration):
    seconds, failures, end = [], [], time.monotonic() + duration

    async def user():
        connection = await Connection.to(side)
        while time.monotonic() < end:
            place = {}
            for number in range(CHAIN):
                started = time.perf_counter()
                try:
                    place["previous_response_id"], _ = await connection.turn(2 * number, **place)
                except AssertionError as error:
                    failures.append(error)
                    break
                seconds.append(time.perf_counter() - started)
        connection.transport.close()

    await asyncio.wait_for(asyncio.gather(*(user() for _ in range(USERS))), duration + 300)
    return seconds, len(failures)


@contextmanager
def _noisy_user(side):
    command = [sys.executable, "-m", "tests.bench.noisy", str(side.port), side.key]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            yield
        finally:
            process.terminate()
        for answer, count in sorted(json.load(process.stdout).items()):
            print(f"    {count:>6,} x {answer}")


def _peak_megabytes(side):
    """The kernel's high-water mark, which no sampling can miss."""
    status = Path(f"/proc/{side.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


if __name__ == "__main__":
    report.run(beside_a_noisy_user)
