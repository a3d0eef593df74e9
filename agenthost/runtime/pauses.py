"""What a new turn does to the approvals and questions that its branch has open."""

from dataclasses import dataclass, field
from typing import Any

from agenthost.agents.adapter import Inspection
from agenthost.agents.turn import Answer, Decision, Outcome
from agenthost.protocol.errors import ApiError, invalid
from agenthost.protocol.ids import new_id
from agenthost.protocol.items import Item, is_from_agent, pause_answered_by, text_of
from agenthost.protocol.parse_items import tool_error
from agenthost.runtime import stored
from sessions_app.models import Approval, Turn
from sessions_app.scopes import Owner
from sessions_app.stores import approvals

Status = Approval.Status
OUTCOME_UNKNOWN = "Outcome unknown: this was approved and may have run, but no result was recorded."
DENIED = "The user denied this call."
SUPERSEDED = "The user sent a new message instead."


def not_found() -> ApiError:
    return ApiError(400, "approval_not_found", "No such approval is open here.", param="input")


def already_used() -> ApiError:
    return ApiError(400, "approval_already_used", "This approval was already decided.", param="input")


@dataclass(frozen=True)
class Replies:
    """The host's own records of the pauses that a request's items answer."""

    known: dict[str, Approval]
    pending: dict[str, Approval]


def find_replies(owner: Owner, agent: str, items: list[Item]) -> Replies:
    """Look the answers up. Those in the trailing input must be known, and cannot all be stale."""
    answers = {answered: item for item in items if (answered := pause_answered_by(item))}
    known = {
        public_id: row
        for public_id, row in approvals.by_ids(owner, answers).items()
        if row.session.agent == agent
        and not row.item_deleted
        and row.is_question == (answers[public_id]["type"] == "function_call_output")
    }
    pending = {public_id: row for public_id, row in known.items() if row.status == Status.PENDING}
    trailing = [pause_answered_by(item) for item in _trailing(items)]
    if any(answered and answered not in known for answered in trailing):
        raise not_found()
    if trailing and all(trailing) and not pending:
        raise already_used()
    return Replies(known, pending)


def new_part_of_replay(items: list[Item], replies: Replies) -> list[Item]:
    """What is new in a whole history that answers a pending pause."""
    earlier = len(items) - len(_trailing(items))
    return [
        item
        for index, item in enumerate(items)
        if (answered := pause_answered_by(item)) in replies.pending or (index >= earlier and not answered)
    ]


def with_missed_results(owner: Owner, items: list[Item], replies: Replies) -> list[Item]:
    """A replayed history, plus the result of each approved tool that its client never got to see."""
    seen = {item.get("approval_request_id") for item in items if item["type"] == "mcp_call"}
    completed = []
    for item in items:
        completed.append(item)
        row = replies.known.get(pause_answered_by(item) or "")
        if row and row.status == Status.APPROVED and row.public_id not in seen:
            seen.add(row.public_id)
            completed.append(_result(owner, row))
    return completed


@dataclass
class Plan:
    """The statuses to claim, and the items that tell the turn what was decided without the client."""

    claims: dict[str, str] = field(default_factory=dict)
    told: list[Item] = field(default_factory=list)


def plan(owner: Owner, parent: Turn | None, items: list[Item], replies: Replies, agent: Inspection) -> Plan:
    open_here = approvals.by_ids(owner, (parent and parent.open_approvals) or ())
    result = Plan()
    for item in items:
        if (row := replies.pending.get(pause_answered_by(item) or "")) is None:
            continue
        if row.public_id not in open_here:
            raise not_found()
        if row.fingerprint != agent.fingerprint:
            message = "The workflow has changed since it paused. Send a new message to start it again."
            raise ApiError(400, "checkpoint_incompatible", message, param="input")
        if row.public_id in result.claims:
            raise invalid("input", f"answers {row.public_id} twice")
        decided = Status.APPROVED if item.get("approve") else Status.DENIED
        result.claims[row.public_id] = Status.ANSWERED if row.is_question else decided

    moves_on = any(item["type"] == "message" for item in items)
    for public_id, row in open_here.items():
        visible = not row.is_question and not row.item_deleted
        if public_id in result.claims:
            continue
        if row.status != Status.PENDING:
            approved = row.status == Status.APPROVED
            result.told += [_decision_item(public_id, approved)] if visible else []
            result.told += [_result(owner, row)] if visible and approved else []
        elif moves_on or row.item_deleted:
            result.claims[public_id] = Status.ABANDONED if row.is_question else Status.DENIED
            result.told += [{**_decision_item(public_id, False), "reason": SUPERSEDED}] if visible else []
        elif agent.answers_together:
            message = f"This agent needs all of its open approvals decided at once. {public_id} is missing."
            raise ApiError(400, "approvals_incomplete", message, param="input")
    return result


@dataclass
class Pauses:
    """A turn's open approvals, sorted by what became of them."""

    decisions: list[Decision] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    waiting: dict[str, Any] = field(default_factory=dict)
    # For a repeated attempt, the results of the tools that an earlier one was allowed to run.
    results: list[Item] = field(default_factory=list)


def sort_out(owner: Owner, turn: Turn, items: list[Item], *, first_attempt: bool) -> Pauses:
    """What the agent is given. Only a turn's first attempt gets what the turn has claimed."""
    replies = {pause_answered_by(item): item for item in items}
    pauses = Pauses()
    for public_id, row in approvals.by_ids(owner, turn.open_approvals or ()).items():
        asked = approvals.opened(owner, row, "item") or {"name": "", "arguments": "{}"}
        arguments, reply = stored.decode(asked["arguments"].encode()), replies.get(public_id, {})
        about = {"id": public_id, "ref": approvals.opened(owner, row, "ref")}
        call = {"name": asked["name"], "arguments": arguments, "approved": row.status == Status.APPROVED}
        own = row.decided_by_id == turn.id
        if row.status == Status.PENDING:
            pauses.waiting[public_id] = about["ref"]
        elif own and row.status == Status.ANSWERED and first_attempt:
            pauses.answers.append(Answer(**about, **arguments, output=text_of(reply)))
        elif own and not row.is_question and (first_attempt or row.status == Status.DENIED):
            reason = reply.get("reason") if reply else SUPERSEDED
            label = asked.get("server_label", "")
            pauses.decisions.append(Decision(**about, **call, reason=reason, server_label=label))
        elif row.status == Status.APPROVED:
            result = _result(owner, row)
            pauses.outcomes.append(Outcome(**about, **call, output=_result_text(result)))
            pauses.results += [result] if own else []
        elif row.status != Status.ABANDONED or not own:
            output = OUTCOME_UNKNOWN if row.status == Status.ANSWERED else DENIED
            pauses.outcomes.append(Outcome(**about, **call, output=output))
    return pauses


def _trailing(items: list[Item]) -> list[Item]:
    start = max((index + 1 for index, item in enumerate(items) if is_from_agent(item)), default=0)
    return items[start:]


def _decision_item(public_id: str, approved: bool) -> Item:
    kind = "mcp_approval_response"
    return {"type": kind, "id": new_id("mcpa"), "approval_request_id": public_id, "approve": approved}


def _result(owner: Owner, row: Approval) -> Item:
    result: Item | None = approvals.opened(owner, row, "result")
    if result is None:
        asked = approvals.opened(owner, row, "item") or {}
        result = {key: asked.get(key, "") for key in ("server_label", "name", "arguments")}
        result |= {"status": "incomplete", "error": tool_error(OUTCOME_UNKNOWN)}
    return {**result, "type": "mcp_call", "id": new_id("mcp"), "approval_request_id": row.public_id}


def _result_text(result: Item) -> str:
    return str(result["error"]["content"][0]["text"] if "error" in result else result.get("output", ""))
