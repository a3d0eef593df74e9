"""What recording steps costs an Agent Framework agent's turns."""

from math import isqrt
from statistics import median

import httpx

from tests.bench import report, sides
from tests.bench.load import chains
from tests.bench.report import goal, spread

# Short rounds, since a machine's speed drifts within seconds by more than steps cost.
ROUNDS, USERS, TURNS = 100, 16, 2


def compare(agents, database):
    """One process serves both sides, since two differ by more than steps cost. Only the policy changes."""
    print(f"{USERS} users, {TURNS} chained turns each, {agents} on {database}: {ROUNDS} alternating rounds")
    with sides.ours(agents, database) as side:
        key = side.deployment.run("keys", "create", "--operator").stdout.strip()
        url, headers = f"http://127.0.0.1:{side.port}/ops/v1/policy", {"authorization": f"Bearer {key}"}

        def measure(days):
            httpx.patch(url, json={"step_days": days}, headers=headers, trust_env=False).raise_for_status()
            return chains(side, USERS, TURNS)

        # Each side goes first in every other round, so that a growing database favours neither.
        orders = [(30, 0) if number % 2 else (0, 30) for number in range(ROUNDS + 2)]
        rounds = [{days: measure(days) for days in order} for order in orders][2:]
    for days, name in ((30, "With steps"), (0, "Without")):
        speeds = spread([one[days].turns_per_second for one in rounds])
        cpu = spread([one[days].cpu_per_turn for one in rounds], " ms", 1000)
        print(f"  {name}: {speeds} turns a second, and {cpu} of CPU a turn")
    cpu = median(one[30].cpu_per_turn / one[0].cpu_per_turn for one in rounds)
    print(f"  CPU a turn with steps over that without: {cpu:.3f}")
    ratios = sorted(one[30].turns_per_second / one[0].turns_per_second for one in rounds)
    low, high = (ratios[ROUNDS // 2 + sign * isqrt(ROUNDS)] for sign in (-1, 1))
    print(f"  The 95% interval of the median speed ratio: {low:.3f} to {high:.3f}")
    goal("speed with steps over that without", median(ratios), least=0.95)


def turns_a_second():
    for agents in ("framework", "instructed"):
        for database in ("sqlite", "postgresql"):
            compare(agents, database)


if __name__ == "__main__":
    report.run(turns_a_second)
