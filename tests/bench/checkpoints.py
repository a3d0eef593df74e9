"""What saving a checkpoint costs late in a session."""

from statistics import median

from tests.bench import report, sides
from tests.bench.report import goal, spread
from tests.support.client import text

ROUNDS = 9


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


if __name__ == "__main__":
    report.run(late_saves)
