"""What large uploads and downloads add to the process, and to another user's turns."""

import hashlib
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median

from tests.bench import sides
from tests.bench.report import goal, run

MEGABYTES = 100


def round_trip(side, path):
    """With the stock SDK. Returns the seconds of the upload, the download and the deletion."""
    files, times = side.process.user("large", key=side.key).sdk.files, [time.monotonic()]
    with Path(path).open("rb") as file:
        made = files.create(file=file, purpose="user_data")
        times.append(time.monotonic())
        received = hashlib.sha256()
        with files.with_streaming_response.content(made.id) as reply:
            for piece in reply.iter_bytes():
                received.update(piece)
        times.append(time.monotonic())
        files.delete(made.id)
        times.append(time.monotonic())
        file.seek(0)
        assert received.digest() == hashlib.file_digest(file, "sha256").digest()
    return [later - earlier for earlier, later in pairwise(times)]


def turn_seconds(caller):
    started = time.monotonic()
    caller.say(model="scripted")
    return time.monotonic() - started


def transfers(database):
    print(f"A file of {MEGABYTES} MB, on {database}")
    with (
        sides.ours(database=database) as side,
        tempfile.NamedTemporaryFile() as file,
        ThreadPoolExecutor(8) as pool,
    ):
        for _ in range(MEGABYTES):
            file.write(os.urandom(10**6))
        file.flush()
        neighbour = side.process.user("neighbour", key=side.key)
        alone = median(turn_seconds(neighbour) for _ in range(50))
        before = most = side.megabytes()
        moving = pool.submit(round_trip, side, file.name)
        while not moving.done():
            most = max(most, side.megabytes())
            time.sleep(0.005)
        print("  upload {:.1f} s, download {:.1f} s, deletion {:.1f} s".format(*moving.result()))
        goal("MB added at the peak", most - before, most=50)

        several, beside = [pool.submit(round_trip, side, file.name) for _ in range(8)], []
        while not all(one.done() for one in several):
            beside.append(turn_seconds(neighbour))
            most = max(most, side.megabytes())
        for one in several:
            one.result()
        print(f"  eight at once add {most - before:.0f} MB. Another user's turn takes {alone * 1000:.0f} ms")
        print(f"  alone, and {median(beside) * 1000:.0f} ms beside them")
        goal("seconds of that user's slowest turn", max(beside), most=2)


if __name__ == "__main__":
    run(*(partial(transfers, database) for database in ("sqlite", "postgresql")))
