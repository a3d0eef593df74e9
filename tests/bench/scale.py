"""Whether a turn costs more on a full database, or a process grows as it serves."""

from statistics import median

from tests.bench import report, sides
from tests.bench.load import chains
from tests.bench.report import goal, spread

ROUNDS = 15


def fill(deployment):
    filling = deployment.start(
        "shell", "-c", "from tests.bench.filling import fill; fill(1_000_000, 100_000)"
    )
    assert filling.popen.wait(900) == 0, filling.log


def full_database():
    for database in ("sqlite", "postgresql"):
        print(f"16 users, 20 chained turns each, on {database}: {ROUNDS} rounds after one to warm up")
        with sides.ours("plain", database, fill) as full, sides.ours("plain", database) as empty:
            rounds = [[chains(side, 16, 20) for side in (empty, full)] for _ in range(ROUNDS + 1)]
        speeds = [[result.turns_per_second for result in side] for side in zip(*rounds[1:], strict=True)]
        print(f"  empty: {spread(speeds[0], ' turns/s')}; 1,000,000 turns: {spread(speeds[1], ' turns/s')}")
        goal(
            "a turn's time on the full one over the empty one",
            median(speeds[0]) / median(speeds[1]),
            most=1.2,
        )


def memory():
    print("100,000 turns of 5,000 users on one process, on sqlite")
    sizes = []
    with sides.ours() as side:
        for _ in range(10):
            for _ in range(25):
                chains(side, 20, 20)
            sizes.append(side.megabytes())
    print("  MB after each 10,000:", ", ".join(f"{size:.1f}" for size in sizes))
    goal("memory at the end over that at 10,000 turns", sizes[-1] / sizes[0], most=1.05)


if __name__ == "__main__":
    report.run(full_database, memory)
