"""Keeps a framework's own history in checkpoints, and keeps it true to the host's history.

A framework's messages hold more than Responses items do, such as signed reasoning and the files that
tools returned. They are stored in entries, each with the digests of the items that it stands for. An entry
is used only while all of those are in `turn.history`. Every other item is converted afresh, so deleted
items, posted items, replayed histories and `history_limit` need no handling of their own. Only what a
filter has withheld stays out.
"""

import hashlib
import json
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import asdict
from typing import Any

from agenthost.adapters.replay import Result, Step, steps_in
from agenthost.adapters.withheld import note_withheld, withheld_before_deletion, without_ids
from agenthost.agents.outputs import ApprovalRequest, FunctionCall, MessageBreak, Output, Question
from agenthost.agents.turn import Turn, denial
from agenthost.protocol.items import Item, text_of

# One of a framework's messages, as JSON.
Message = dict[str, Any]
Convert = Callable[[list[Step]], list[Message]]
Stored = dict[str, Any]

# A digest that no history has, so an entry with it is never used.
_NO_ITEM = "-"
_NO_RESULT = "The client gave no result for this call."


class Transcript:
    """What one turn's run starts from, and what it leaves for the next.

    The model is to see `past`, then the run that is `paused` if there is one, then `new`. If a run calls
    neither `keep` nor `keep_paused`, later turns convert its items.
    """

    def __init__(self, turn: Turn, saved: Stored, convert: Convert) -> None:
        self._turn, self._convert = turn, convert
        self._history = {_digest(item): item for item in turn.history}
        self._entries: list[Stored] = []
        self._result: Stored = {}
        self._replaces_past = False
        self.past: list[Message] = []
        # Any JSON that the adapter wants back in every later turn.
        self.notes: dict[str, Any] = saved.get("notes", {})
        since = withheld_before_deletion(turn)
        self._withheld: list[str] = saved.get("withheld", []) + since
        self._filtered: Any = None

        resumed = saved["pause"] if self._resumes(saved.get("pause")) else {}
        self.paused: Any = resumed.get("run")
        self._paused_digests: list[str] = resumed.get("marks", [])
        self._call_ids: dict[str, str] = resumed.get("call_ids", {})
        # A deletion has gone back to entries from before those items were withheld.
        outdated = self._history.keys() - map(_digest, without_ids(turn.history, since)) if since else set()
        unconverted = self._read_history(
            [one for one in saved.get("entries", []) if outdated.isdisjoint(one["marks"])]
        )
        self._new_items = unconverted + turn.input
        # A resumed run is given its outcomes as the results of its own calls.
        settled = {outcome.id for outcome in turn.outcomes if resumed}
        shown = without_ids(unconverted, self._withheld) + turn.input
        unsettled = [item for item in shown if item.get("approval_request_id") not in settled]
        self.new = convert(steps_in(unsettled))

    def result_for(self, call_id: str) -> Result:
        """The result to give the paused run for a call that is not to run."""
        turn = self._turn
        outputs = [item for item in self._new_items if item["type"] == "function_call_output"]
        results: list[Result] = [
            *(outcome.output for outcome in turn.outcomes if outcome.ref == call_id),
            *(denial(decision.reason) for decision in turn.approvals if decision.ref == call_id),
            *(answer.output for answer in turn.answers if answer.ref == call_id),
            *(item["output"] for item in outputs if item["call_id"] == self._call_ids.get(call_id)),
        ]
        return next(iter(results), _NO_RESULT)

    def postpone_new(self) -> None:
        """Record that the resumed run could not take `new`, so later turns must read the items."""
        self._paused_digests = [*self._paused_digests, _NO_ITEM]

    def keep(self, messages: list[Message], *, replaces_past: bool = False) -> None:
        """Record what a finished run added to `past`, or all of its messages if it rewrote that."""
        self._result, self._replaces_past = {"messages": messages}, replaces_past

    def keep_paused(self, run: Any, *, replaces_past: bool = False) -> None:
        """Record a paused run, as the JSON that the next turn will find in `paused`."""
        self._result, self._replaces_past = {"run": run}, replaces_past

    def note_filter(self, messages: Any) -> None:
        """Record all that the model is still shown, after a filter that will not run again."""
        self._filtered = messages

    def snapshot(self, **about_pause: Any) -> Stored:
        """What to store, once the turn has produced all of its items."""
        entries, pause = self._entries, None
        digests = self._paused_digests + [_digest(item) for item in self._new_items + self._turn.output]
        if self._replaces_past:
            entries, digests = [], list(dict.fromkeys([*self._history, *digests]))
        if "run" in self._result:
            pause = {"marks": digests, **self._result, **about_pause}
        elif self._result and digests:
            entries = [*entries, {"marks": digests, **self._result}]
        if self._filtered is not None:
            items = [*self._history.values(), *self._turn.input, *self._turn.output]
            self._withheld += note_withheld(self._turn, without_ids(items, self._withheld), self._filtered)
        return {"entries": entries, "pause": pause, "notes": self.notes, "withheld": self._withheld}

    def _resumes(self, pause: Stored | None) -> bool:
        """A user who has moved on does not need the paused run, which the code may no longer fit."""
        turn = self._turn
        if pause is None:
            return False
        if turn.answers or turn.waiting or any(decision.approved for decision in turn.approvals):
            return True
        has_message = any(item["type"] == "message" for item in turn.input)
        return not has_message and not self._history.keys().isdisjoint(pause["marks"])

    def _read_history(self, entries: list[Stored]) -> list[Item]:
        """Fill `past`, and return the items that came after it and after the paused run."""
        starts = {entry["marks"][0]: entry for entry in entries}
        digests, paused, index = list(self._history), set(self._paused_digests), 0
        unconverted: list[Item] = []
        while index < len(digests):
            entry = starts.get(digests[index])
            if entry and digests[index : index + len(entry["marks"])] == entry["marks"]:
                self._entries.append(entry)
                messages, length = entry["messages"], len(entry["marks"])
            elif digests[index] in paused:
                messages, length = [], 1
            else:
                unconverted.append(self._history[digests[index]])
                index += 1
                continue
            shown = without_ids(unconverted, self._withheld) if unconverted else []
            self.past += (self._convert(steps_in(shown)) if shown else []) + messages
            unconverted, index = [], index + length
        return unconverted


async def transcribed(
    turn: Turn, codec: str, convert: Convert, run: Callable[[Transcript], AsyncGenerator[Output, None]]
) -> AsyncGenerator[Output, None]:
    """Run one turn between loading its transcript and saving it."""
    saved = json.loads(await turn.checkpoints.latest_bytes(codec) or b"{}")
    if turn.resumed and saved:
        # Saving is a run's last step, so the crashed attempt had finished. Only its pauses were lost.
        for ask in saved["pause"]["asks"] if saved["pause"] else ():
            yield Question(**ask) if "request" in ask else ApprovalRequest(**ask)
        return

    transcript = Transcript(turn, saved, convert)
    asks, call_ids = [], {}
    async with aclosing(run(transcript)) as outputs:
        async for output in outputs:
            yield output
            match output:
                case ApprovalRequest() | Question():
                    asks.append(asdict(output))
                case FunctionCall():
                    # The host replaces an id that a client could not send back.
                    shown = [item for item in turn.output if item["type"] == "function_call"]
                    call_ids[output.call_id] = shown[-1]["call_id"]
    yield MessageBreak()  # A message counts as output once it has ended.
    snapshot = transcript.snapshot(asks=asks, call_ids=call_ids)
    await turn.checkpoints.save_last(codec, json.dumps(snapshot, separators=(",", ":")).encode())


def _digest(item: Item) -> str:
    """The text counts as well as the id, since a client edits by deleting an item and posting it again."""
    text = text_of(item) if item["type"] in ("message", "function_call_output") else ""
    return hashlib.blake2b(f"{item['id']} {text}".encode(errors="replace"), digest_size=8).hexdigest()
