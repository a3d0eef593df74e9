"""What turn 5,000 of a session costs over turn 10. Arguments name one database, and then some agents."""

import sys
from statistics import median

import uvloop

from tests.bench import report, sides
from tests.bench.load import Connection
from tests.bench.report import goal, spread

AGENTS = ("unread", "limited", "agent-framework", "langgraph", "pydantic-ai")
LONG, ROUNDS = 5000, 7
# Turns 6 to 15 stand for turn 10.
SKIPPED, MEASURED = 5, 10
FILL = "from tests.support.long_sessions import lengthen; print(*(lengthen(one, {}) for one in {}))"


class Chat:
    """A new user's session."""

    def __init__(self, connection, agent, by):
        self.connection, self.agent, self.by, self.last = connection, agent, by, None

    async def turns(self, count):
        """Returns the median seconds of a turn."""
        seconds = []
        for _ in range(count):
            place = {self.by: "c" if self.by == "conversation" else self.last}
            response, took = await self.connection.post(model=self.agent, input="Tell me more.", **place)
            assert response["status"] == "completed", response
            self.last = response["id"]
            seconds.append(took)
        return median(seconds)


async def started(side, agent, by):
    chat = Chat(await Connection.to(side), agent, by)
    await chat.turns(SKIPPED)
    return chat


async def compare(side, long):
    cold = await long.turns(1)
    await long.turns(SKIPPED)
    seconds, cpu = {"early": [], "late": []}, {"early": 0, "late": 0}
    for number in range(ROUNDS):
        chats = [("early", await started(side, long.agent, long.by)), ("late", long)]
        for name, chat in chats[:: 1 if number % 2 else -1]:
            before = side.cpu_seconds()
            seconds[name].append(await chat.turns(MEASURED))
            cpu[name] += side.cpu_seconds() - before
        chats[0][1].connection.transport.close()
    print(
        f"  {long.agent} by {long.by}: turn 10 {spread(seconds['early'], ' ms', 1000)},"
        f" turn {LONG:,} {spread(seconds['late'], ' ms', 1000)}, CPU {cpu['late'] / cpu['early']:.2f} times."
        f" The process's first turn of that session took {cold * 1000:.0f} ms"
    )
    ratios = [late / early for early, late in zip(*seconds.values(), strict=True)]
    goal(f"turn {LONG:,} over turn 10", median(ratios), most=1.5)


async def measure(side, agents):
    chats = [
        await started(side, one, by) for one in agents for by in ("previous_response_id", "conversation")
    ]
    filling = side.deployment.start("shell", "-v0", "-c", FILL.format(LONG, [chat.last for chat in chats]))
    assert filling.popen.wait(900) == 0, filling.log
    if side.postgres:
        side.postgres.sql("ANALYZE", "bench")  # As autovacuum would have.
    for chat, last in zip(chats, filling.log.split()[-len(chats) :], strict=True):
        chat.last = last
        await compare(side, chat)


def long_sessions():
    for database in sys.argv[1:2] or ("sqlite", "postgresql"):
        print(f"One user at a time on {database}: {ROUNDS} alternating rounds of {MEASURED} turns")
        with sides.ours("sessions", database) as side:
            uvloop.run(measure(side, sys.argv[2:] or AGENTS))


if __name__ == "__main__":
    report.run(long_sessions)
