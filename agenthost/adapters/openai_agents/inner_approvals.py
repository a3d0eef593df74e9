"""Keeps the early approvals of an agent that is used as a tool, which resumes only once all are decided.

Left in the SDK's state, they would run again in each branch that resumes it.
"""

from typing import Any

from agents import RunState

from agenthost import Decision, Turn

SPENT = "Outcome unknown: this was approved, and may have run in another branch."


def ready_and_held(
    turn: Turn, state: RunState[Any], paused: dict[str, Any]
) -> tuple[list[Decision], list[Decision]]:
    """The approvals whose tools are to run in this turn, and those that wait for a later one."""
    last_step = paused["state"]["model_responses"][-1]["output"]
    outer = {item.get(key) for item in last_step for key in ("call_id", "id")}
    inner = {item.call_id for item in state.get_interruptions()} - outer
    # Another run has had one of their answers, and may have used these with it.
    is_spent = any(outcome.ref in inner for outcome in turn.outcomes)
    earlier = [] if is_spent else [Decision(**one) for one in paused.get("held", ())]
    approved = [*earlier, *(decision for decision in turn.approvals if decision.approved)]
    must_wait = any(ref in inner for ref in turn.waiting)
    held = [decision for decision in approved if must_wait and decision.ref in inner]
    for decision in () if must_wait else earlier:
        turn.carry_over(decision.id, decision.name, decision.arguments)
    return [decision for decision in approved if decision not in held], held
