"""What a request says of approvals and questions, and what its agent is told of them."""

from dataclasses import dataclass, field
from typing import Any

from agenthost.agents.turn import Answer, Decision, Outcome
from agenthost.protocol.errors import ApiError
from agenthost.protocol.fields import present
from agenthost.protocol.ids import new_id
from agenthost.protocol.items import Item, asked_id, is_from_agent, pause_answered_by, text_of
from agenthost.protocol.parse_items import tool_error
from agenthost.protocol.wire import json_value
from agenthost.runtime import pause_errors, stored
from sessions_app import codec
from sessions_app.models import Approval, Turn
from sessions_app.scopes import Owner
from sessions_app.stores import approvals, turns

Status, Decider = Approval.Status, Approval.Decider
OUTCOME_UNKNOWN = "Outcome unknown: this was approved and may have run, but no result was recorded."
NOT_RUN = "A reviewer approved this call, but it could not be started. It has not run."
DENIED = "The user denied this call."
SUPERSEDED = "The user sent a new message instead."
CLOSED = "It was closed, since part of the conversation before it was deleted."
RESTORED = "It was closed when a backup was restored. It may have been approved and run before that."
EXPIRED = "Nobody decided this call in time, so it expired and has not run."
# The reviewer's own reason is for the audit log, and may not be meant for the user.
DENIED_BY_REVIEWER = "A reviewer denied this call."


@dataclass(frozen=True)
class Replies:
    """The host's own records of the pauses that a request's items answer."""

    known: dict[str, Approval]
    pending: dict[str, Approval]


def find_replies(owner: Owner, agent: str, items: list[Item], *, may_regenerate: bool) -> Replies:
    """Look the answers up. Those in the trailing input must be known, and cannot all be stale.

    With `may_regenerate` they can, if each repeats a decision whose turn has ended.
    """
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
        raise pause_errors.not_found()
    stale = [one for one in trailing if one] if all(trailing) and not pending else []
    if stale and not (may_regenerate and all(_repeats(owner, answers[one], known[one]) for one in stale)):
        raise pause_errors.no_longer_open([known[one] for one in stale])
    check_arguments(owner, items, pending, "input")
    return Replies(known, pending)


def check_arguments(owner: Owner, items: list[Item], pending: dict[str, Approval], param: str) -> None:
    """Refuse items that show one of these pauses with other arguments than would be used."""
    requests = [item for item in items if asked_id(item)]
    unnamed = [item for item in requests if asked_id(item) not in pending]
    for public_id, row in pending.items():
        if (asked := approvals.opened(owner, row, "item")) is None:
            raise codec.Tampered
        named = [item for item in requests if asked_id(item) == public_id]
        named += [item for item in items if "arguments" in item and pause_answered_by(item) == public_id]
        # A client that drops ids may show the request under another one.
        alike = [item for item in unnamed if (item["type"], item["name"]) == (asked["type"], asked["name"])]
        if not all(_shows(item, asked) for item in named) or (
            alike and not named and not any(_shows(item, asked) for item in alike)
        ):
            message = (
                f"The request shows {public_id} with another tool or other arguments than the agent asked "
                "for. Nothing ran, and it is still open. To change them, deny it and send a new message."
            )
            raise ApiError(400, "approval_arguments_differ", message, param=param)


def left_behind(owner: Owner, agent: str, items: list[Item]) -> dict[str, Approval]:
    """The pending pauses of the turns that `items` replay, if the user goes on with a message instead."""
    last_message = max((index for index, item in enumerate(items) if _is_new_message(item)), default=0)
    replayed = [item for item in items[:last_message] if is_from_agent(item)]
    if not replayed:
        return {}
    named = {one for item in replayed for one in (item["id"], asked_id(item)) if one}
    pending = list(approvals.pending(owner).filter(session__agent=agent, session__deleted_at=None))
    # Some clients keep a paused turn's text and drop its request.
    said = turns.visible_items(owner).filter(
        turn_id__in={row.turn_id for row in pending}, source=stored.Source.AGENT
    )
    shown = {turn_id for turn_id, public_id in said.values_list("turn_id", "public_id") if public_id in named}
    return {row.public_id: row for row in pending if row.public_id in named or row.turn_id in shown}


def with_denials(items: list[Item], denied: dict[str, str]) -> list[Item]:
    """`items`, with a denial after each of these requests, for its reason."""
    completed = []
    for item in items:
        completed.append(item)
        if item["type"] == "mcp_approval_request" and item["id"] in denied:
            completed.append(decision_item(item["id"], False, denied[item["id"]]))
    return completed


def new_part_of_replay(items: list[Item], replies: Replies) -> list[Item]:
    """What is new in a whole history that answers a pending pause."""
    earlier = len(items) - len(_trailing(items))
    return [
        item
        for index, item in enumerate(items)
        if (answered := pause_answered_by(item)) in replies.pending or (index >= earlier and not answered)
    ]


def without_settled(items: list[Item], parent: Turn | None) -> list[Item]:
    """Without what a replay says became of its parent's approvals, which the host's own record tells."""
    open_there = (parent and parent.open_approvals) or ()
    return [item for item in items if item.get("approval_request_id") not in open_there]


def with_missed_results(owner: Owner, agent: str, items: list[Item], replies: Replies) -> list[Item]:
    """A replayed history, plus what its client never got to see: others' decisions, and tools' results."""
    seen = {item.get("approval_request_id") for item in items if item["type"] == "mcp_call"}
    asked = {item["id"] for item in items if item["type"] == "mcp_approval_request"}
    unanswered = approvals.by_ids(owner, asked - replies.known.keys() - seen)
    completed = []
    for item in items:
        completed.append(item)
        row = replies.known.get(pause_answered_by(item) or "")
        other = unanswered.pop(item["id"], None)
        if other and other.session.agent == agent and other.decider in (Decider.REVIEWER, Decider.EXPIRY):
            completed.append(decision_of(row := other))
        if row and row.status == Status.APPROVED and row.public_id not in seen and not row.unused:
            seen.add(row.public_id)
            completed.append(result_item(owner, row))
    return completed


@dataclass
class Pauses:
    """A turn's open approvals, sorted by what became of them."""

    decisions: list[Decision] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    waiting: dict[str, Any] = field(default_factory=dict)
    # For a repeated attempt, the results of the tools that an earlier one was allowed to run.
    results: list[Item] = field(default_factory=list)

    @property
    def used(self) -> list[str]:
        """The approvals and answers that this run acts on."""
        return [one.id for one in self.decisions if one.approved] + [one.id for one in self.answers]


def classify(owner: Owner, turn: Turn, items: list[Item], *, first_attempt: bool) -> Pauses:
    """What the agent is given. Only a turn's first attempt gets what the turn has claimed."""
    replies = {pause_answered_by(item): item for item in items}
    pauses = Pauses()
    # After a deletion the agent goes on from before its pause, and learns of that from the history alone.
    open_here = () if turn.stale_since else turn.open_approvals or ()
    for public_id, row in approvals.by_ids(owner, open_here).items():
        asked = approvals.opened(owner, row, "item") or {"name": "", "arguments": "{}"}
        arguments, reply = stored.decode(asked["arguments"].encode()), replies.get(public_id, {})
        own = row.decided_by_id == turn.id
        if (own or row.status == Status.PENDING) and not row.item_deleted and not (row.item and row.ref):
            raise codec.Tampered
        about = {"id": public_id, "ref": approvals.opened(owner, row, "ref")}
        call = {"name": asked["name"], "arguments": arguments, "approved": row.status == Status.APPROVED}
        if row.status == Status.PENDING:
            pauses.waiting[public_id] = about["ref"]
        elif own and row.status == Status.ANSWERED and first_attempt:
            pauses.answers.append(Answer(**about, **arguments, output=text_of(reply)))
        elif own and not row.is_question and (first_attempt or row.status == Status.DENIED):
            reason = reply.get("reason") if reply and row.decider != Decider.REVIEWER else reason_for(row)
            label = asked.get("server_label", "")
            pauses.decisions.append(Decision(**about, **call, reason=reason, server_label=label))
        elif row.status == Status.APPROVED:
            result = result_item(owner, row)
            pauses.outcomes.append(Outcome(**about, **call, output=_result_text(result)))
            pauses.results += [result] if own else []
        elif row.status != Status.ABANDONED or not own:
            is_unknown = row.status in (Status.ANSWERED, Status.UNKNOWN)
            output = OUTCOME_UNKNOWN if is_unknown else reason_for(row) or DENIED
            pauses.outcomes.append(Outcome(**about, **call, output=output))
    return pauses


def reason_for(row: Approval) -> str | None:
    """Why a call was not approved, unless its user said no."""
    if row.status == Status.APPROVED:
        return None
    if row.closed_by_deletion or row.status == Status.UNKNOWN:
        return CLOSED if row.closed_by_deletion else RESTORED
    reasons = {Decider.REVIEWER: DENIED_BY_REVIEWER, Decider.EXPIRY: EXPIRED, Decider.MESSAGE: SUPERSEDED}
    return next((reason for decider, reason in reasons.items() if decider == row.decider), None)


def _trailing(items: list[Item]) -> list[Item]:
    start = max((index + 1 for index, item in enumerate(items) if is_from_agent(item)), default=0)
    return items[start:]


def _repeats(owner: Owner, answer: Item, row: Approval) -> bool:
    is_same = row.status == (Status.APPROVED if answer.get("approve") else Status.DENIED)
    is_same = is_same and row.decider != Decider.REVIEWER
    return is_same and not turns.unfinished(owner).filter(id=row.decided_by_id or 0).exists()


def _is_new_message(item: Item) -> bool:
    return item["type"] == "message" and not is_from_agent(item)


def _shows(item: Item, asked: Item) -> bool:
    if item.get("name") == "" and item["arguments"] == "{}":
        return True  # It names the request by its id alone.
    same_tool = all(item.get(key) in (None, "", asked.get(key)) for key in ("name", "server_label"))
    return same_tool and json_value(item["arguments"]) == json_value(asked["arguments"])


def decision_item(public_id: str, approved: bool, reason: str | None = None) -> Item:
    decision = present(approval_request_id=public_id, approve=approved, reason=reason)
    return {"type": "mcp_approval_response", "id": new_id("mcpa"), **decision}


def decision_of(row: Approval) -> Item:
    return decision_item(row.public_id, row.status == Status.APPROVED, reason_for(row))


def result_item(owner: Owner, row: Approval) -> Item:
    result: Item | None = approvals.opened(owner, row, "result")
    if result is None:
        asked = approvals.opened(owner, row, "item") or {}
        result = {key: asked.get(key, "") for key in ("server_label", "name", "arguments")}
        result["status"] = "failed" if row.not_run else "incomplete"
        result["error"] = tool_error(NOT_RUN if row.not_run else OUTCOME_UNKNOWN)
    return {**result, "type": "mcp_call", "id": new_id("mcp"), "approval_request_id": row.public_id}


def _result_text(result: Item) -> str:
    return str(result["error"]["content"][0]["text"] if "error" in result else result.get("output", ""))
