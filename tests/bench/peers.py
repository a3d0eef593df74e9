"""agenthost beside Foundry Hosting and fastresponses. The sides take turns, round by round."""

from statistics import median, quantiles

from tests.bench import report, sides
from tests.bench.load import chains
from tests.bench.report import goal, spread

ROUNDS = 5
SIDES = {
    "Foundry Hosting, framework agent": lambda: sides.peer("foundry"),
    "agenthost, framework agent, SQLite": lambda: sides.ours("framework"),
    "agenthost, framework agent, PostgreSQL": lambda: sides.ours("framework", "postgresql"),
    "fastresponses, plain agent": lambda: sides.peer("fastresponses"),
    "agenthost, plain agent, SQLite": sides.ours,
    "agenthost, plain agent, PostgreSQL": lambda: sides.ours("plain", "postgresql"),
}
FOUNDRY, FRAMEWORK_SQLITE, FRAMEWORK_POSTGRESQL, FAST, PLAIN_SQLITE, PLAIN_POSTGRESQL = SIDES


def one_round(start):
    """On a new store, since Foundry Hosting slows down as its own grows."""
    with start() as side:
        chains(side, 16, 2)
        return chains(side, 16, 20)


def many_users():
    print(f"16 users, 20 chained turns each: {ROUNDS} rounds, each on a new process that 32 turns warm up")
    rounds = [{name: one_round(start) for name, start in SIDES.items()} for _ in range(ROUNDS)]
    speed, first_text = {}, {}
    for name in SIDES:
        speeds, cpu = zip(
            *((one[name].turns_per_second, one[name].cpu_per_turn) for one in rounds), strict=True
        )
        cuts = quantiles([wait * 1000 for one in rounds for wait in one[name].first_text], n=100)
        speed[name], first_text[name] = median(speeds), {"median": cuts[49], "p99": cuts[98]}
        print(
            f"  {name}: {spread(speeds, ' turns/s')}, {spread(cpu, ' ms CPU', 1000)}, "
            f"first text after {cuts[49]:.1f} ms (p99 {cuts[98]:.1f})"
        )
    for name, other, least in (
        (FRAMEWORK_SQLITE, FOUNDRY, 5),
        (FRAMEWORK_POSTGRESQL, FOUNDRY, 4.5),
        (PLAIN_SQLITE, FAST, 1.8),
        (PLAIN_POSTGRESQL, FAST, 1.2),
    ):
        goal(f"{name}, speed over its peer's", speed[name] / speed[other], least=least)
        for cut, wait in first_text[name].items():
            goal(f"{name}, {cut} first text over its peer's", wait / first_text[other][cut], most=1)


def long_chain():
    print("One user, 1,000 chained turns, 3 rounds, each on a new store")
    speeds, disks = {FAST: [], PLAIN_SQLITE: []}, {FAST: [], PLAIN_SQLITE: []}
    for name in [FAST, PLAIN_SQLITE] * 3:
        with SIDES[name]() as side:
            speeds[name].append(chains(side, 1, 1000).turns_per_second)
            disks[name].append(side.disk_bytes())
    for name in speeds:
        print(
            f"  {name}: {spread(speeds[name], ' turns/s')}, {spread(disks[name], ' MB', 1e-6)} with its WAL"
        )
    goal("speed over fastresponses'", median(speeds[PLAIN_SQLITE]) / median(speeds[FAST]), least=3)
    goal("disk over fastresponses'", median(disks[PLAIN_SQLITE]) / median(disks[FAST]), most=0.1)


if __name__ == "__main__":
    report.run(many_users, long_chain)
