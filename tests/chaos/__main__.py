"""A seeded, bounded fault run on loopback. It exits non-zero if a guarantee was broken."""

import argparse
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

from tests.chaos.checker import violations
from tests.chaos.site import FAULTS, Site
from tests.chaos.traffic import User
from tests.support.servers import wait_until

USERS = 12


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=10_000, help="at least this many")
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--lease", type=float, default=4, help="in seconds")
    parser.add_argument("--break-fencing", action="store_true", help="to see the checker fail")
    given = parser.parse_args()
    record = SimpleNamespace(turns=[], refusals=Counter())
    with (
        tempfile.TemporaryDirectory() as folder,
        Site(Path(folder), given.lease, given.break_fencing) as site,
    ):
        site.open()
        seconds = run(site, record, given)
        found = list(violations(site, record))
        print(
            "Stored turns:", site.sql("SELECT status, count(*) FROM sessions_app_turn GROUP BY 1 ORDER BY 1")
        )
        print(
            "Resumed:",
            site.sql("SELECT count(*) FROM sessions_app_turn WHERE background AND attempts_left < 2")[0][0],
        )
        print("Approved payments:", len(site.ledger.read_text().splitlines()))
    print("Refusals:", dict(record.refusals))
    print(f"All turns had ended {seconds / given.lease:.2f} lease periods after the last fault.")
    found += ["Turns outlived three lease periods"] * (seconds > 3 * given.lease)
    print(
        *found[:20],
        f"{len(record.turns)} acknowledged turns, {given.faults} faults, {len(found)} violations",
        sep="\n",
    )
    return bool(found)


def run(site, record, given):
    """Hurt the site under load. Returns the seconds from the last fault until no turn was unfinished."""
    chance, over = random.Random(given.seed), threading.Event()
    # Every kind has its turn, in an order that the seed decides.
    faults = [fault for _ in range(given.faults) for fault in chance.sample(FAULTS, len(FAULTS))][
        : given.faults
    ]
    with ThreadPoolExecutor(USERS) as pool:
        users = [pool.submit(User(f"u{n}", site.urls, given.seed, record).talk, over) for n in range(USERS)]
        try:
            for number, fault in enumerate(faults, 1):
                time.sleep(chance.uniform(0.3, 1))
                due = given.turns * number / len(faults)
                wait_until(lambda due=due: len(record.turns) >= due, 300, "traffic")
                victim = chance.choice(list(site.running))
                print(f"{number}: {fault.__name__} ({victim}) after {len(record.turns)} turns", flush=True)
                fault(site, victim)
        finally:
            over.set()
        last_fault = time.monotonic()
        unfinished = "SELECT id FROM sessions_app_turn WHERE lease_expires_at IS NOT NULL"
        open_then = set(site.sql(unfinished))
        wait_until(lambda: not open_then & set(site.sql(unfinished)), 120, "every turn to end")
        seconds = time.monotonic() - last_fault
    for user in users:
        user.result()
    wait_until(lambda: not site.sql(unfinished), 3 * given.lease, "the last turns")
    return seconds


sys.exit(main())
