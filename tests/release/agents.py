"""The agents that wrote the stored releases, and that have to resume them."""

import os

import agenthost
from tests.adapters.agent_framework.building import expenses
from tests.behaviour import kinds
from tests.behaviour.ledger import Ledger
from tests.release import plain_agents  # noqa: F401
from tests.support.agents import recall

for kind in kinds.KINDS:
    kinds.load(kind).register(kind, os.environ["MODEL_URL"], Ledger(os.environ["LEDGER"]).pay)
agenthost.register("workflow", lambda: expenses(lambda step: None))
recall()


@agenthost.agent("remember")
async def remember(turn):
    """Its checkpoints are large enough to be stored as differences."""
    notes = await turn.checkpoints.latest() or ["padding " * 200]
    await turn.checkpoints.save([*notes, turn.text])
    yield f"{await turn.memory.get('last')} {' '.join(notes[1:])}"
    await turn.memory.put("last", turn.text)
