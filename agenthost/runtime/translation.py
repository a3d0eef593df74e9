"""Turns what an agent yields into items and events."""

import json
import threading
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
from agenthost.runtime.output_files import OutputFiles

_ANNOTATION_BYTES = 100
_making_files = threading.Lock()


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
        self.files: OutputFiles | None = None
        self._writer, self._echo, self._reviewed = writer, echo, reviewed
        self._usage: Counter[str] = Counter()
        self._awaiting_result = {decision.id: decision for decision in decisions if decision.approved}

    @property
    def usage(self) -> dict[str, Any]:
        return usage_object(self._usage)

    def items(self) -> list[Item]:
        """The finished ones, and then the pauses."""
        items = self._writer.output + [pause.item for pause in self.pauses]
        if not (inline := self.files and self.files.inline):
            return items
        return [
            item | {"attachments": inline[item["id"]]} if item["id"] in inline else item for item in items
        ]

    def own_files(self) -> OutputFiles:
        with _making_files:  # Tools may run on several threads.
            self.files = self.files or OutputFiles()
            return self.files

    def send_file(self, file: outputs.File) -> None:
        self.own_files().unsent.append(file)

    def cite_files(self) -> None:
        if self.files:
            self.files.cite(self._writer)

    def show_progress(self, data: Any, response: Response) -> None:
        """As one more key of a known event, since an unknown type of event crashes some clients."""
        text = json_text(data)
        brief: Response = response | {"instructions": None, "tools": [], "text": {"format": {"type": "text"}}}
        self.size += len(text) + len(json_text(brief))
        self._writer.announce("in_progress", brief, progress=json.loads(text))

    def take_text(self, text: str) -> None:
        self.size += len(text)
        self._writer.piece("message", text)

    def take(self, output: object) -> None:
        """Translate one output, other than a tool's call."""
        match output:
            case str():
                if self.files and output:
                    self.cite_files()
                self.take_text(output)
            case outputs.File():  # The run has stored it.
                self.size += len(output.name) + _ANNOTATION_BYTES
                self.cite_files()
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
                self._writer.end_message("incomplete" if self.cut_short else "completed")
            case outputs.Usage():
                self._usage.update(vars(output))
            case outputs.Incomplete():
                self.cut_short = output.reason
            case outputs.FunctionCall():
                call_id = output.call_id if ITEM_ID.fullmatch(output.call_id or "") else None
                call = _function_call(call_id or new_id("call"), output.name, output.arguments)
                self.add(call | tools.as_the_client_knows(output.name, self._echo.get("tools", ())))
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
                self.add({"type": "oauth_consent_request", "id": new_id("oacr"), **about})
            case _:
                raise TypeError(f"An agent yields a str or an agenthost output, not {type(output).__name__}.")

    def add(self, item: Item) -> None:
        self.size += _size(item)
        self._writer.add_item(item)

    def _pause(self, public_id: str, item: Item, ref: Any) -> None:
        self.size += _size(item) + len(lossless_json(ref, "A ref"))  # A bad one fails here, in the run.
        self.pauses.append(Pause(public_id, item, ref))

    def tool_call(self, call: outputs.ToolCall) -> Item:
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
