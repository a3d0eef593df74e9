"""What saving a checkpoint costs late in a session, and how fast pruning removes them."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from tests.bench import report, sides
from tests.bench.report import goal, spread
from tests.support.client import text

ROUNDS = 9
LAST_RUN = """
    SELECT checkpoints_deleted, extract(epoch FROM finished_at - started_at)::float
    FROM checkpoints_app_prunerun ORDER BY id DESC LIMIT 1
"""


def save(side, user, count):
    """Have one turn of the user's conversation save `count` checkpoints. Returns a save's median seconds."""
    response = side.process.user(user, key=side.key).say(str(count), model="saver", conversation="c")
    return float(text(response))


def late_saves():
    for database in ("sqlite", "postgresql"):
        print(
            f"Saving 8 KB on {database}: {ROUNDS} rounds of 20 saves, around checkpoint 100 and from 10,000"
        )
        early, late = [], []
        with sides.ours("plain", database) as side:
            for _ in range(10):
                save(side, "old", 1000)
            for number in range(ROUNDS):
                save(side, f"new-{number}", 90)
                early.append(save(side, f"new-{number}", 20))
                late.append(save(side, "old", 20))
        print(f"  early: {spread(early, ' µs', 1e6)}; late: {spread(late, ' µs', 1e6)}")
        goal("a late save's time over an early one's", median(late) / median(early), most=1.5)


def fill_session(side, count, number):
    for done in range(0, count, 1000):
        save(side, f"user-{number}", min(count - done, 1000))


def pruning():
    for sessions, each, least in ((100, 200, 5000), (1, 20_000, 5000), (1000, 20, None)):
        print(f"Pruning {sessions:,} x {each:,} checkpoints (sessions x each) on postgresql, with its pauses")
        with sides.ours("plain", "postgresql") as side, ThreadPoolExecutor(4) as pool:
            list(pool.map(partial(fill_session, side, each), range(sessions)))
            side.deployment.run("prune", AGENTHOST_PRUNE_GRACE_SECONDS="0").check_returncode()
            [(deleted, seconds)] = side.postgres.sql(LAST_RUN, "bench")
        print(f"  {deleted:,} in {seconds:.2f} s: {deleted / seconds:,.0f} a second")
        if least:
            goal("checkpoints removed a second", deleted / seconds, least=least)


if __name__ == "__main__":
    report.run(late_saves, pruning)
