"""Log lines: as JSON with the ids of their request when hosted, and as text in local mode."""

import json
import logging
import traceback
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from types import MappingProxyType
from typing import Any

from agenthost.agents.steps import traceback_parts

request_ids: ContextVar[Mapping[str, str | None]] = ContextVar("agenthost_ids", default=MappingProxyType({}))


class JsonFormatter(logging.Formatter):
    """Gives an exception's type and frames, and never its text, which may quote a conversation."""

    def format(self, record: logging.LogRecord) -> str:
        ids = request_ids.get()
        # A framework that logs inside a turn often quotes its arguments, so only the place is kept.
        foreign = "response_id" in ids and not record.name.startswith("agenthost")
        # asyncio quotes a forgotten task's exception when it is collected, which may be after the turn.
        foreign = foreign or record.name == "asyncio"
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": f"Logged at {record.filename}:{record.lineno}" if foreign else record.getMessage(),
            **ids,
        }
        if record.exc_info and record.exc_info[0]:
            line["exception"] = record.exc_info[0].__name__
            frames = traceback.extract_tb(record.exc_info[2])
            line["stack"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return json.dumps(line)


class PlainFormatter(logging.Formatter):
    """Indents all but a record's first line, so that no text inside it can pass for a record of its own."""

    def formatException(self, ei: Any) -> str:
        return "".join(traceback_parts(ei[1])).removesuffix("\n") if ei[0] else ""

    def format(self, record: logging.LogRecord) -> str:
        lines = super().format(record).split("\n")
        return "\n  ".join("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)
