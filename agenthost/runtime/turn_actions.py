"""Writes one run's tool calls to the action record, and collects them and its model calls as steps."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from agenthost.agents.actions import Action, Ending
from agenthost.agents.outputs import HOST_LABEL, FunctionCall, ToolCall
from agenthost.agents.registry import Agent
from agenthost.agents.steps import SHORT, Cause, ModelCall, Step, StepLog, clipped
from agenthost.agents.turn import Decision
from agenthost.runtime.admission import Admitted
from agenthost.runtime.reviewed_calls import NotApproved, ReviewedCalls
from sessions_app import db
from sessions_app.models.base import new_uid
from sessions_app.scopes import enter
from sessions_app.sql import turn_path
from sessions_app.stores import actions, turns

Candidate = TypeVar("Candidate", Action, Decision)
Endings = dict[actions.Call, Ending]
_NO_CALL = None, False
_latest: ContextVar[Action | None] = ContextVar("agenthost_latest_action", default=None)
_latest_step: ContextVar[Step | None] = ContextVar("agenthost_latest_step", default=None)
_first_step = threading.Lock()


class TurnActions:
    """Sync tools call this from their own threads, so each change to its collections is a single step."""

    __slots__ = (
        "_agent",
        "_calls",
        "_loop",
        "_on_failure",
        "_owner",
        "_reviewed",
        "_turn",
        "_unused",
        "_unwritten",
        "_used_up",
        "keeps_steps",
        "steps",
    )

    def __init__(self, admitted: Admitted, agent: Agent, on_failure: Callable[[Exception], None]) -> None:
        self._owner, self._turn, self._agent = admitted.owner, admitted.turn, agent
        self._on_failure, self._loop = on_failure, asyncio.get_running_loop()
        decisions = admitted.pauses.decisions
        self._unused = {one.id: one for one in decisions if one.approved and one.name not in agent.reviewed}
        self._reviewed = ReviewedCalls(agent.reviewed, decisions) if agent.reviewed else None
        # Another run has started these approvals' tools, so a report only repeats the stored result.
        self._used_up = tuple(outcome.id for outcome in admitted.pauses.outcomes)
        # The announced calls, each with whether the agent has yielded its ToolCall.
        self._calls: dict[Action, tuple[actions.Call, bool]] = {}
        self._unwritten: Endings = {}
        # Made for the first step, since many turns have none.
        self.steps: StepLog | None = None
        self.keeps_steps = admitted.keeps_steps

    def close(self) -> None:
        """Let go of the run. A tool that is still running can yet record its end."""
        self._on_failure, self.steps, self.keeps_steps = _ignore, None, False
        for action in self._calls.copy():
            # Each action points back here, so these would wait for a collection.
            action.arguments = action.step = None

    async def start(self, action: Action) -> None:
        call = self._announced(action)
        try:
            await db.write(self._write_start, call, self._unwritten.copy())
        except BaseException as error:
            self._not_started(action, error)
            raise
        self._started(action)

    def start_blocking(self, action: Action) -> None:
        call = self._announced(action)
        try:
            db.write_blocking(self._write_start, call, self._unwritten.copy())
        except Exception as error:
            self._not_started(action, error)
            raise
        self._started(action)

    async def end(self, action: Action) -> None:
        self._ended(action)
        await self.try_flush()

    def end_blocking(self, action: Action) -> None:
        self._ended(action)
        with suppress(db.DatabaseUnavailable):
            db.write_blocking(self._write_endings, endings := self._unwritten.copy())
            self._written(endings)

    def carry_over(self, approval_id: str, name: str, arguments: dict[str, Any]) -> None:
        if self._reviewed and approval_id not in self._used_up:
            self._reviewed.carry_over(Decision(id=approval_id, name=name, arguments=arguments, approved=True))

    def model_call(self, model: str, instructions: str) -> ModelCall:
        log = self._step_log()
        return ModelCall(log, log.begin("model", model, _latest_step.get(), instructions) if log else None)

    def hand_over(self, call: FunctionCall) -> None:
        """Fail the turn if the client may not be given this call."""
        try:
            if self._reviewed:
                self._reviewed.check_handed_over(call)
        except NotApproved as error:
            self._fail(error)

    def take(self, report: ToolCall) -> NotApproved | None:
        """Note a call that the agent has yielded for the next flush, unless it was announced.

        Returns the error to fail the turn with, if it was a reviewed tool's and had no approval.
        """
        if not report.record or report.approval_id in self._used_up:
            return None
        if self._reviewed and self._reviewed.is_refusal(report):
            return None
        reviewed = self._reviewed if report.name in self._agent.reviewed else None
        ending: Ending = "completed" if report.error is None else "failed"
        unreported = [one for one, (_, reported) in self._calls.copy().items() if not reported]
        # Of parallel calls that look alike, one that is still running must not get another's ending.
        unreported.sort(key=lambda one: (one.ending != ending, one.ending is None))
        if action := _best_match(report, unreported):
            self._calls[action] = (call := self._calls[action][0]), True
            if action.ending is None:
                action.ending, action.cause = ending, action.cause or report.error
            elif action.ending in ("completed", "failed") and ending == "failed":
                if action.ending == "completed":
                    self._unwritten[call] = action.ending = ending
                self._end_step(action.step, ending, report.error)
            # A block that names no arguments could not be held to the approved ones.
            is_allowed = (
                not reviewed or action.arguments is not None or reviewed.covers(call.approval_id, report)
            )
        else:
            approval_id = reviewed.claim(report) if reviewed else None
            self._unwritten[self._new_call(report, approval_id, repeatable=False)] = ending
            self._end_step(self._tool_step(report), ending, report.error)
            is_allowed = approval_id is not None
        return reviewed.ran_unapproved(report) if reviewed and not is_allowed else None

    async def flush(self) -> None:
        """Write the endings that the database has not confirmed."""
        if self._unwritten:
            await db.write(self._write_endings, endings := self._unwritten.copy())
            self._written(endings)

    async def try_flush(self) -> None:
        """The turn's commit tries again. The shield is for a tool that ends after that."""
        if self._unwritten:
            with suppress(db.DatabaseUnavailable):
                await asyncio.shield(self.flush())

    def _announced(self, action: Action) -> actions.Call:
        outer = _latest.get()
        # A wrapper and the tool of the same name inside it make one call, of which the inner knows more.
        is_inside = outer and outer is not action and outer.name == action.name and outer.ending is None
        replaced, _ = self._calls.pop(outer, _NO_CALL) if outer and is_inside else _NO_CALL
        inherited = replaced.approval_id if replaced else None
        try:
            approval_id = self._reviewed.admit(action, inherited) if self._reviewed else None
        except NotApproved as error:
            if outer and replaced:
                self._calls[outer] = replaced, False  # Its block has started all the same.
            action.withdraw()
            self._fail(error)
            raise
        _latest.set(action)
        if outer and replaced:
            self._unwritten[replaced], outer.inner = "withdrawn", action
            self._end_step(outer.step, "withdrawn")
        repeatable = action.repeatable or bool(replaced and outer and outer.repeatable)
        call = self._new_call(action, approval_id or inherited, repeatable=repeatable)
        self._calls[action] = call, False
        return call

    def _new_call(
        self, made: Action | ToolCall, approval_id: str | None, *, repeatable: bool
    ) -> actions.Call:
        if made.name not in self._agent.reviewed:
            decision = self._unused.get(made.approval_id or "") or _best_match(made, [*self._unused.values()])
            approved = self._unused.pop(decision.id, None) if decision else None
            approval_id = approved.id if approved and approval_id is None else approval_id
        return actions.Call(
            uid=new_uid(),
            agent_version=self._agent.version,
            server_label=actions.storable(made.server_label),
            tool=actions.storable(made.name),
            approval_id=approval_id or "",
            repeatable=repeatable or self._agent.may_repeat(made.name),
        )

    def _not_started(self, action: Action, error: BaseException) -> None:
        action.withdraw()  # The write may have landed all the same.
        self._ended(action)
        if isinstance(error, Exception):
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        """Frameworks would hand the error to the model, and carry on."""
        if _runs_on(self._loop):
            self._on_failure(error)
        else:
            self._loop.call_soon_threadsafe(self._on_failure, error)

    def _started(self, action: Action) -> None:
        action.step = self._tool_step(action)
        _latest_step.set(action.step)

    def _tool_step(self, made: Action | ToolCall) -> Step | None:
        if (log := self._step_log()) is None:
            return None
        step = log.begin("tool", made.name, _latest_step.get())
        step.server_label = "" if made.server_label == HOST_LABEL else clipped(made.server_label, SHORT)
        return step

    def _end_step(self, step: Step | None, ending: Ending, cause: Cause | None = None) -> None:
        if step and (log := self.steps):
            log.end(step, ending, cause)

    def _step_log(self) -> StepLog | None:
        if self.steps is None and self.keeps_steps:
            with _first_step:
                self.steps = self.steps or StepLog()
        return self.steps

    def _ended(self, action: Action) -> None:
        # An exception holds its frames, and all that they hold.
        cause, action.cause, action.cause_id = action.cause, None, id(action.cause)
        if (inner := action.inner) and action.ending == "failed" and inner.ending in ("completed", "failed"):
            if not self._is_another_calls(cause):
                inner.fail(cause)
                self._ended(inner)
        elif action in self._calls:
            self._end_step(action.step, action.ending or "unknown", cause)
            call, _ = self._calls.pop(action) if action.ending == "withdrawn" else self._calls[action]
            self._unwritten[call] = action.ending or "unknown"
            if self._reviewed and action.ending == "withdrawn":
                self._reviewed.give_back(call.approval_id)

    def _is_another_calls(self, cause: Cause | None) -> bool:
        """A wrapper may only pass on a later call's error or refusal, which says nothing of its first."""
        if isinstance(cause, NotApproved):
            return True
        failed = (one for one in self._calls.copy() if one.ending == "failed")
        return cause is not None and any(one.cause_id == id(cause) for one in failed)

    def _written(self, endings: Endings) -> None:
        for call, ending in endings.items():
            if self._unwritten.get(call) == ending:
                self._unwritten.pop(call, None)

    def _write_start(self, call: actions.Call, endings: Endings) -> None:
        turns.check_lease(self._owner, self._turn)
        self._apply(endings)
        if self._reviewed:
            self._reviewed.check_carried(self._owner, self._turn.session_id, call)
        actions.start(self._owner, self._turn, call)

    def _write_endings(self, endings: Endings) -> None:
        enter(self._owner)
        if turn_path.lock_for_writing(self._owner) is not None:
            self._apply(endings)

    def _apply(self, endings: Endings) -> None:
        for call, ending in endings.items():
            if ending == "withdrawn":
                actions.withdraw(self._owner, self._turn, call)
            else:
                actions.finish(self._owner, self._turn, call, ending)


def _best_match(made: Action | ToolCall, candidates: Sequence[Candidate]) -> Candidate | None:
    """Arguments only break a tie, since a framework may have converted them."""
    named = [one for one in candidates if one.name == made.name]
    return next((one for one in named if one.arguments == made.arguments), named[0] if named else None)


def _runs_on(loop: asyncio.AbstractEventLoop) -> bool:
    try:
        return asyncio.get_running_loop() is loop
    except RuntimeError:
        return False


def _ignore(_: Exception) -> None:
    pass
