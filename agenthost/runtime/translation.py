"""Turns what an agent yields into items and events."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from agenthost.agents import outputs
from agenthost.agents.turn import Decision
from agenthost.protocol import tools
from agenthost.protocol.events import EventWriter
from agenthost.protocol.fields import present
from agenthost.protocol.ids import ITEM_ID, QUESTION_PREFIX, new_id
from agenthost.protocol.items import Item
from agenthost.protocol.parse_items import attachments, tool_error
from agenthost.protocol.response import Response, usage_object
from agenthost.protocol.wire import json_text, lossless_json, well_formed
from agenthost.runtime.commit import Pause

_ANNOTATION_BYTES = 100


class Translation:
    """One run's output so far."""

    def __init__(
        self,
        writer: EventWriter,
        decisions: Sequence[Decision],
        echo: dict[str, Any],
        reviewed: frozenset[str],
    ) -> None:
        # Held back until the commit, so that no client can answer a pause that is not stored.
        self.pauses: list[Pause] = []
        self.needs_consent = False
        self.cut_short: str | None = None
        self.size = 0
        self._writer, self._echo, self._reviewed = writer, echo, reviewed
        self._usage: Counter[str] = Counter()
        self._awaiting_result = {decision.id: decision for decision in decisions if decision.approved}

    @property
    def usage(self) -> dict[str, Any]:
        return usage_object(self._usage)

    def items(self) -> list[Item]:
        """The finished ones, and then the pauses."""
        return self._writer.output + [pause.item for pause in self.pauses]

    def show_progress(self, data: Any, response: Response) -> None:
        """As one more key of a known event, since an unknown type of event crashes some clients."""
        text = json_text(data)
        brief: Response = response | {"instructions": None, "tools": [], "text": {"format": {"type": "text"}}}
        self.size += len(text) + len(json_text(brief))
        self._writer.announce("in_progress", brief, progress=json.loads(text))

    def take(self, output: object) -> Item | None:
        """Translate one output. Returns the `mcp_call` item if it is an approved tool's result."""
        match output:
            case str():
                self.size += len(output)
                self._writer.piece("message", output)
            case outputs.Reasoning():
                self.size += len(output.text)
                self._writer.piece("reasoning", output.text)
            case outputs.Commentary():
                self.size += len(output.text)
                self._writer.piece("message", output.text, "commentary")
            case outputs.Citation():
                self.size += len(output.url) + len(output.title) + _ANNOTATION_BYTES
                self._writer.cite(
                    well_formed(output.url), well_formed(output.title), output.start, output.end
                )
            case outputs.Replacement():
                self.size += len(output.text)
                self._writer.replace(well_formed(output.text), output.item_id)
            case outputs.MessageBreak():
                self._writer.close_item("incomplete" if self.cut_short else "completed")
            case outputs.Usage():
                self._usage.update(vars(output))
            case outputs.Incomplete():
                self.cut_short = output.reason
            case outputs.FunctionCall():
                call_id = output.call_id if ITEM_ID.fullmatch(output.call_id or "") else None
                call = _function_call(call_id or new_id("call"), output.name, output.arguments)
                self._add(call | tools.as_the_client_knows(output.name, self._echo.get("tools", ())))
            case outputs.ToolCall():
                item = self._add(self._tool_call(output))
                return item if "approval_request_id" in item else None
            case outputs.ApprovalRequest():
                item = {"type": "mcp_approval_request", "id": new_id("mcpr"), **_server_tool(output)}
                item |= present(description=output.description and well_formed(output.description))
                item |= present(needs_reviewer=output.name in self._reviewed or None)
                self._pause(item["id"], item, output.ref)
            case outputs.Question():
                call_id = new_id(QUESTION_PREFIX)
                arguments = {"request_id": output.request_id or call_id, "request": output.request}
                self._pause(call_id, _function_call(call_id, "request_info", arguments), output.ref)
            case outputs.ConsentRequest():
                self.needs_consent = True
                about = {
                    "consent_link": output.consent_link,
                    "server_label": well_formed(output.server_label),
                }
                self._add({"type": "oauth_consent_request", "id": new_id("oacr"), **about})
            case _:
                raise TypeError(f"An agent yields a str or an agenthost output, not {type(output).__name__}.")
        return None

    def _add(self, item: Item) -> Item:
        self.size += _size(item)
        self._writer.add_item(item)
        return item

    def _pause(self, public_id: str, item: Item, ref: Any) -> None:
        self.size += _size(item) + len(lossless_json(ref, "A ref"))  # A bad one fails here, in the run.
        self.pauses.append(Pause(public_id, item, ref))

    def _tool_call(self, call: outputs.ToolCall) -> Item:
        named = [d for d in self._awaiting_result.values() if d.id == call.approval_id]
        alike = [
            d for d in self._awaiting_result.values() if (d.name, d.arguments) == (call.name, call.arguments)
        ]
        decision = next(iter(named if call.approval_id else alike), None)
        if decision:
            del self._awaiting_result[decision.id]
        output = (
            call.output if call.output is None or isinstance(call.output, str) else json_text(call.output)
        )
        return present(
            type="mcp_call",
            id=new_id("mcp"),
            **_server_tool(call),
            status="completed" if call.error is None else "failed",
            output=output and well_formed(output),
            error=None if call.error is None else tool_error(well_formed(call.error)),
            approval_request_id=decision and decision.id,
            attachments=attachments(json.loads(json_text(call.attachments))) if call.attachments else None,
        )


def _size(item: Item) -> int:
    attached = len(json_text(item["attachments"])) if "attachments" in item else 0
    return attached + sum(len(value) for value in item.values() if isinstance(value, str))


def _server_tool(call: outputs.ToolCall | outputs.ApprovalRequest) -> dict[str, str]:
    names = {"server_label": well_formed(call.server_label), "name": well_formed(call.name)}
    return {**names, "arguments": json_text(call.arguments)}


def _function_call(call_id: str, name: str, arguments: dict[str, Any]) -> Item:
    call = {"call_id": call_id, "name": well_formed(name), "arguments": json_text(arguments)}
    return {"type": "function_call", "id": new_id("fc"), **call, "status": "completed"}
