"""What encryption costs a turn, and an erasure from a large database."""

import gzip
import json
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from tests.bench import report, sides
from tests.bench.load import chains
from tests.bench.report import goal, spread
from tests.release import backups
from tests.release.record import STORED, environment
from tests.support.processes import Deployment
from tests.support.servers import Postgres
from tests.transfer.sites import query

DATABASES = ("sqlite", "postgresql")
ROUNDS, TURNS = 9, 270_000


def turns_a_second():
    for database in DATABASES:
        print(f"16 users, 20 chained turns each, on {database}: {ROUNDS} alternating rounds")
        with sides.ours("plain", database) as real, sides.ours("unencrypted", database) as bare:
            speeds = [
                [chains(side, 16, 20).turns_per_second for side in (real, bare)] for _ in range(ROUNDS + 1)
            ][1:]
        with_codec, without = map(spread, zip(*speeds, strict=True))
        print(f"  Turns a second with the codec: {with_codec}. Without: {without}")
        goal(
            "speed with the codec over that without", median(one / other for one, other in speeds), least=0.9
        )


def fill(url, turns=TURNS):
    """Add copies of one turn of 1.0.0, each with a message of 500 characters and a reply of 2,000."""
    columns = (
        "end_user_id, tenant_id, session_id, status, ran, stored, background, moves_head, kept, expired, "
        "call_id, request, ending, exception, state, input_tokens, output_tokens, handover, attempts_left, "
        "created_at"
    )
    numbers = f"WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {turns})"
    query(
        url,
        f"INSERT INTO sessions_app_turn (response_id, {columns}) {numbers}"
        f" SELECT 'resp_' || n, {columns} FROM numbers, sessions_app_turn WHERE id = 1",
    )
    for source, size in (("client", 500), ("agent", 2000)):
        body = json.dumps(
            {"type": "message", "role": "user", "content": os.urandom(size // 2).hex()}
        ).encode()
        query(
            url,
            "INSERT INTO sessions_app_item (end_user_id, turn_id, public_id, source, body, deleted)"
            f" SELECT end_user_id, id, '{source}_' || id, '{source}', %s, FALSE FROM sessions_app_turn"
            " WHERE length(response_id) < 20",
            body,
        )


def gigabytes(url):
    if url.startswith("sqlite"):
        return Path(url.removeprefix("sqlite:///")).stat().st_size / 1e9
    return query(url, "SELECT pg_database_size(current_database())")[0][0] / 1e9


def longest_turn_during(deployment, caller, *command):
    with ThreadPoolExecutor(1) as pool:
        done, seconds = pool.submit(deployment.run, *command), []
        while not done.done():
            started = time.perf_counter()
            assert caller.say(model="echo")["status"] == "completed"
            seconds.append(time.perf_counter() - started)
    done.result().check_returncode()
    return max(seconds)


def a_large_database():
    for database in DATABASES:
        with ExitStack() as stack:
            folder, stored = (
                Path(stack.enter_context(tempfile.TemporaryDirectory())),
                STORED / "1.0.0" / database,
            )
            postgres = stack.enter_context(Postgres(durable=True)) if database == "postgresql" else None
            (folder / "backup").write_bytes(gzip.decompress(stored.with_suffix(".gz").read_bytes()))
            backups.restore(postgres, folder / "backup", url := backups.new_database(postgres, folder))
            fill(url)
            site = stack.enter_context(Deployment(folder))
            site.env = sides.clean_environment() | environment(url, "unused", folder / "ledger")
            site.env |= {"AGENTHOST_AGENTS": "agenthost.demo", "AGENTHOST_DATA_DIR": str(folder)}
            print(f"{gigabytes(url):.2f} GB of 1.0.0 on {database}")
            assert site.start("migrate").popen.wait(1800) == 0, site.processes[-1].log

            server, key = site.serve(), json.loads(stored.with_suffix(".json").read_text())["key"]
            for _ in range(10):
                server.user("small", key=key).say(model="echo", conversation="c")
            other = server.user("other", key=key)
            erase = ("erase", "--tenant", "acme", "--user", "small", "--reason", "Asked", "--yes")
            goal(
                "seconds of the longest turn during an erasure",
                longest_turn_during(site, other, *erase),
                most=1,
            )
            longest = longest_turn_during(site, other, "prune")
            print(f"  The longest turn during the next prune took {longest:.1f} s")


if __name__ == "__main__":
    report.run(turns_a_second, a_large_database)
