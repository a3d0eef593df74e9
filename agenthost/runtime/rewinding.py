"""Takes a deleted item out of an agent's reach.

The host cannot see what an agent copied into its state or checkpoints. So every turn that could have read
the item goes stale, and the branch goes on from the state before it, with the history that remains.
"""

from collections.abc import Collection, Sized
from dataclasses import dataclass, replace
from typing import Any

from agenthost.runtime import commit, failures, stored
from checkpoints_app.pruning import destroy_hidden
from sessions_app import clock
from sessions_app.conf import conf
from sessions_app.models import Approval, EndUser, Turn
from sessions_app.scopes import Owner
from sessions_app.stores import approvals, decisions, deletion, lookalikes, turns


@dataclass(frozen=True)
class Rewind:
    """Where a child of a stale turn starts, and what that leaves out."""

    # None if there is no earlier state to go back to.
    base: Turn | None
    # How many items of the history came after `base`.
    missed: int
    # The notes of the turns after `base`, oldest first.
    notes: list[dict[str, Any]]

    def with_host_items(self, host_items: Sized) -> "Rewind":
        """The host adds these items to the history as a turn starts."""
        return replace(self, missed=self.missed + len(host_items))


def after_deletion(user: EndUser, session_id: int, turn_id: int) -> None:
    """Follow up on hiding items of this turn. Needs the owner's lock."""
    edited = {turn_id, *_hide_copied_results(user.as_owner(), session_id)}
    _set_back(user, session_id, edited, items_remain=False)


def after_losing_a_file(user: EndUser, session_id: int, turn_ids: Collection[int]) -> None:
    """The same for turns that had a file's content. Their items hold only its id, so replays still match."""
    _set_back(user, session_id, turn_ids, items_remain=True)


def _set_back(user: EndUser, session_id: int, edited: Collection[int], *, items_remain: bool) -> None:
    owner = user.as_owner()
    later = Turn.objects.of(owner).filter(session_id=session_id, id__gte=min(edited)).order_by("id")
    stale: set[int] = set()
    open_pauses: set[str] = set()
    for turn in later.only("parent_id", "kept", "open_approvals"):
        # No other turn reads the items of one that was not kept.
        if turn.parent_id in stale or (turn.id in edited and turn.kept):
            stale.add(turn.id)
            open_pauses.update(turn.open_approvals or ())
        elif turn.id in edited and items_remain:
            stale.add(turn.id)  # Its own checkpoints have to go.
    for turn in turns.unfinished(owner).filter(session_id=session_id).select_related("session"):
        if turn.id in stale:
            commit.abort(owner, turn, failures.CANCELLED)
    ids, size = sorted(stale), conf().batch_size
    for start in range(0, len(ids), size):
        later.filter(id__in=ids[start : start + size], stale_since=None).update(stale_since=clock.now())
    if not items_remain:
        lookalikes.forget(owner, later.exclude(stale_since=None))
    deletion.note_deletion(owner, session_id)
    if not user.held_since:
        destroy_hidden(owner, session_id)
    unsettled = approvals.unsettled(owner).filter(session_id=session_id).select_related("session")
    decisions.close(
        owner, [row for row in unsettled if row.public_id in open_pauses], Approval.Decider.DELETION
    )


def rewind(owner: Owner, parent: Turn | None) -> Rewind | None:
    """None if a child can start from `parent` itself."""
    if parent is None or parent.stale_since is None:
        return None
    base, notes = None, []
    branch = turns.kept_on_branch(owner, parent.id).filter(ran=True).order_by("-id")
    for turn in branch.only("stale_since", "expired", "open_approvals", "notes"):
        if not (turn.stale_since or turn.expired) and not _paused(owner, turn):
            base = turns.by_id(owner, turn.id)
            break
        notes += [turn.notes] if turn.notes else []
    after = turns.branch_items(owner, parent.id).filter(deleted=False)
    return Rewind(base, after.filter(turn_id__gt=base.id if base else 0).count(), notes[::-1])


def _paused(owner: Owner, turn: Turn) -> bool:
    """A run that has been resumed once must not be resumed again, or its tools would run twice."""
    output = [] if turn.open_approvals else stored.own_items(owner, turn, stored.Source.AGENT)
    return bool(turn.open_approvals) or any(item["type"] == "function_call" for item in output)


def _hide_copied_results(owner: Owner, session_id: int) -> Collection[int]:
    """The host repeats a tool's result to turns that missed it. Returns those that had a deleted one."""
    deleted = Approval.objects.of(owner).filter(session_id=session_id, result_deleted=True)
    gone, edited = set(deleted.values_list("public_id", flat=True)), set()
    repeated = turns.visible_items(owner).filter(turn__session_id=session_id, source=stored.Source.HOST)
    for row in repeated if gone else ():
        item = stored.item_unless_altered(owner, row)
        if item and item["type"] == "mcp_call" and item["approval_request_id"] in gone:
            deletion.hide_item(owner, session_id, row, item)
            edited.add(row.turn_id)
    return edited
