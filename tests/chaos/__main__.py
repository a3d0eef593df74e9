"""A seeded, bounded fault run on loopback. It exits non-zero if a guarantee was broken."""

import argparse
import math
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.chaos import checker, client, findings
from tests.chaos.production import ProductionSite
from tests.chaos.record import Record
from tests.chaos.site import Site
from tests.chaos.traffic import User
from tests.support.servers import wait_until

LAYOUTS = {"production": ProductionSite, "basic": Site}
UNFINISHED = "SELECT id FROM sessions_app_turn WHERE lease_expires_at IS NOT NULL"
# After a calm, the whole mix of traffic is back at least this long before a fault.
LEAD_TURNS, LEAD_SECONDS = 40, 1
# Between two faults, or the second could come while every client still waits to retry.
LEAST_TURNS = 15


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layout", choices=LAYOUTS, default="production")
    parser.add_argument("--turns", type=int, default=10_000, help="at least this many")
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--lease", type=float, default=4, help="in seconds")
    parser.add_argument("--most-leases", type=float, default=3, help="that a turn may outlive the last fault")
    parser.add_argument(
        "--evidence", type=Path, metavar="FOLDER", help="where a failed run leaves its folder"
    )
    parser.add_argument("--break-fencing", action="store_true", help="to see the checker fail")
    given = parser.parse_args()
    if given.faults < 1:
        parser.error("--faults must be at least 1")
    return given


def main():
    given, started = arguments(), time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it ends what it has started.
    folder = Path(tempfile.mkdtemp(prefix="agenthost-chaos-", dir=given.evidence)).resolve()
    print(f"Logs and the journal are in {folder}, which stays if the run fails.", flush=True)
    with (
        (folder / "journal.jsonl").open("w") as journal,
        LAYOUTS[given.layout](folder, record := Record(journal), given.lease, given.break_fencing) as site,
    ):
        site.open()
        found = None
        try:
            found = check(site, record, given, run(site, record, given))
        finally:
            if found != []:
                site.keep_databases()
    if found:
        (folder / "violations.txt").write_text("\n".join(found) + "\n")
        print(*found[:20], f"All violations, and the evidence, are in {folder}.", sep="\n")
    else:
        shutil.rmtree(folder)
    print(f"It took {(time.monotonic() - started) / 60:.1f} minutes.")
    print(f"{len(record.turns)} acknowledged turns, {given.faults} faults, {len(found)} violations")
    return bool(found)


def run(site, record, given):
    """Hurt the site under load. Returns the seconds from the last fault until no turn was unfinished."""
    chance, over, started = random.Random(given.seed), threading.Event(), time.monotonic()
    # Every kind has its turn, in an order that the seed decides.
    faults = [fault for _ in range(given.faults) for fault in chance.sample(site.faults, len(site.faults))]
    with ThreadPoolExecutor(site.users) as pool:
        users = [pool.submit(User(f"u{n}", site, given.seed, record).talk, over) for n in range(site.users)]
        try:
            for number, fault in enumerate(faults[: given.faults], 1):
                site.before_fault(number, given.faults)
                due, recovered = given.turns * number / given.faults, len(record.turns) + LEAST_TURNS
                wait_for_turns(record, due - LEAD_TURNS)
                pause, was_calm = chance.uniform(*site.pause), site.is_calm
                site.calm_from = math.inf
                time.sleep(LEAD_SECONDS if was_calm else pause)
                wait_for_turns(record, max(due, recovered))
                victim, seconds = chance.choice(list(site.running)), time.monotonic() - started
                what = f"{fault} ({victim})" if fault in ("kill", "freeze", "redeploy") else fault
                print(
                    f"{number}/{given.faults} at {seconds:.0f} s and {len(record.turns)} turns: {what}",
                    flush=True,
                )
                record.log(fault=what)
                site.calm_from = time.monotonic() + site.calm_after
                getattr(site, fault)(victim)
            over.set()
            last_fault, open_then = time.monotonic(), set(site.sql(UNFINISHED))
            wait_until(lambda: not open_then & set(site.sql(UNFINISHED)), 120, "every turn to end")
            seconds = time.monotonic() - last_fault
        except BaseException:
            over.set()
            client.abandoned.set()
            site.kill_all()  # Or a client would wait for a stream that never ends.
            raise
    for user in users:
        user.result()
    wait_until(lambda: not site.sql(UNFINISHED), 120, "the last turns")
    return seconds


def wait_for_turns(record, count):
    wait_until(lambda: len(record.turns) >= count, 300, "traffic")


def check(site, record, given, seconds):
    found = findings.read_turns(site, record)
    found.leases_until_all_ended = seconds / given.lease
    violations = list(checker.violations(record, found, given.most_leases))
    if isinstance(site, ProductionSite):
        violations += checker.governance_violations(record, found, findings.read_governance(site))
    resumed = site.sql("SELECT count(*) FROM sessions_app_turn WHERE background AND attempts_left < 2")
    figures = {
        "Stored turns": dict(site.sql("SELECT status, count(*) FROM sessions_app_turn GROUP BY 1")),
        "Acknowledged over": dict(Counter(seen.transport for seen in record.turns.values())),
        "Resumed": resumed[0][0],
        "Retries": record.retries,
        "Tools that ran": dict(Counter(said.split()[-1] for said, _ in found.effects)),
        "Reviews": len(record.reviews),
        "Erasures": len(record.erasures),
        "Webhook events": f"{len({event.id for event in record.events})}, in {len(record.events)} attempts",
        "Refusals": dict(record.refusals),
        "Leases from the last fault until all turns had ended": f"{found.leases_until_all_ended:.2f}",
    }
    print(*(f"{name}: {figure}" for name, figure in figures.items()), sep="\n")
    return violations


sys.exit(main())
