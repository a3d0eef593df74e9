"""A tool's result, as a model is given it and as the client is shown it."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from agenthost.agents.outputs import ToolCall
from agenthost.protocol.wire import json_text

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
WITHHELD = "The tool ran. Its result is withheld, since the turn ended before the agent's filters saw it."


@dataclass(frozen=True)
class File:
    media_type: str
    data: bytes = field(repr=False)
    name: str

    @cached_property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()

    @property
    def filename(self) -> str:
        subtype = self.media_type.partition("/")[2]
        return self.name or (f"file.{subtype}" if subtype.isalnum() else "file")

    @property
    def is_image(self) -> bool:
        """Model services refuse other formats."""
        return self.media_type in _IMAGE_TYPES

    def as_part(self) -> dict[str, Any]:
        url = f"data:{self.media_type};base64,{self.base64}"
        if self.is_image:
            return {"type": "input_image", "image_url": url}
        return {"type": "input_file", "filename": self.filename, "file_data": url}


def is_image_or_pdf(file: File) -> bool:
    return file.is_image or file.media_type == "application/pdf"


@dataclass(eq=False)
class Result:
    call: ToolCall
    files: Sequence[File] = ()
    # Those that a framework has been given.
    for_model: Sequence[File] = ()

    @property
    def failed(self) -> bool:
        return self.call.error is not None

    @property
    def text(self) -> str:
        return f"Error: {self.call.error}" if self.failed else str(self.call.output)

    def withheld(self) -> ToolCall:
        """Says only that the tool ran, and whether it failed."""
        bare = replace(self.call, attachments=())
        return replace(bare, error=WITHHELD) if self.failed else replace(bare, output=WITHHELD)

    def is_whole_in(self, report: ToolCall) -> bool:
        """False if the agent, or a filter of its framework, has taken something out."""
        said = json_text([report.output, report.error, list(report.attachments)])
        text = json_text(self.call.error if self.failed else self.call.output)[1:-1]
        return text in said and all(file.base64 in said for file in self.for_model)

    def as_reported(self, report: ToolCall) -> ToolCall:
        """What the client is shown when the agent yields `report` for this call."""
        # A framework takes the tool for a function of its own, and so drops the label and some files.
        if report.server_label != self.call.server_label and self.is_whole_in(report):
            return self.call
        if self.failed and report.error is None and isinstance(report.output, str):
            report = replace(report, output=None, error=report.output)
        approval_id = self.call.approval_id or report.approval_id
        return replace(report, server_label=self.call.server_label, approval_id=approval_id)
