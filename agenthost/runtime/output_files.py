"""The files that one run makes. Each is stored once, and only then cited."""

import asyncio
import hashlib
from collections import deque
from typing import Any

from agenthost.agents.files import file_in
from agenthost.agents.outputs import File
from agenthost.protocol.errors import ApiError
from agenthost.protocol.events import EventWriter
from agenthost.protocol.items import Item, cited_files
from agenthost.protocol.redaction import TOOL_RESULT
from agenthost.protocol.response import Failure
from agenthost.runtime import file_store, file_uses, threads
from sessions_app import db
from sessions_app.conf import conf
from sessions_app.models import Turn
from sessions_app.scopes import Owner, enter
from sessions_app.stores import files, turns
from sessions_app.stores.files import FileInfo


class OutputFiles:
    """Made only for a run that has a file."""

    def __init__(self) -> None:
        # What tools have sent, from any thread. It waits for the guardrails that the reply's text waits for.
        self.unsent: deque[File] = deque()
        # By item id, the attachments as the agent gave them.
        self.inline: dict[str, list[dict[str, Any]]] = {}
        self._uncited: dict[str, dict[str, Any]] = {}
        self._stored: dict[bytes, FileInfo] = {}
        self._one_at_a_time = asyncio.Lock()

    async def resume(self, owner: Owner, turn: Turn, output: list[Item]) -> None:
        """Take over the files of a run that was cut off, so that a repeated step adds no second one."""
        cited = {one["file_id"] for item in output for one in cited_files(item)}
        for info, is_result in await db.read(_made_by, owner, turn):
            data = b"".join([chunk async for chunk in file_store.chunks(owner, info)])
            file = File(info.name, data, info.media_type)
            self._stored[await threads.for_host(_digest, file, is_result)] = info
            if info.id not in cited:
                self._note(info, is_result)

    async def store_unsent(self, owner: Owner, turn: Turn) -> None:
        """No model has seen these, so deleting one need not set its session back."""
        while self.unsent:
            await self._store(owner, turn, self.unsent.popleft(), is_result=False)

    async def store(self, owner: Owner, turn: Turn, file: File, *, is_result: bool = False) -> FileInfo:
        """For a file that the agent's state or checkpoint may hold too."""
        info = await self._store(owner, turn, file, is_result=is_result)
        await db.write(_record_use, owner, turn, info.id)
        return info

    async def by_id(
        self, owner: Owner, turn: Turn, parts: list[dict[str, Any]], *, is_result: bool
    ) -> list[dict[str, Any]]:
        """A tool's attachments, with the id of a stored file in place of any data."""
        named = []
        for part in parts:
            if file := await threads.for_host(file_in, part):
                info = await self.store(owner, turn, file, is_result=is_result)
                is_image = part["type"] == "input_image"
                about = {"detail": part["detail"]} if is_image else {"filename": info.name}
                part = {"type": "input_image" if is_image else "input_file", **about, "file_id": info.id}
            named.append(part)
        return named

    def cite(self, writer: EventWriter) -> None:
        while self._uncited:
            writer.cite_file(self._uncited.pop(next(iter(self._uncited))))

    async def _store(self, owner: Owner, turn: Turn, file: File, *, is_result: bool) -> FileInfo:
        if len(file.data) > conf().max_file_bytes:
            raise FileRefused(file_store.over_limit("max_file_bytes"))
        async with self._one_at_a_time:
            digest = await threads.for_host(_digest, file, is_result)
            if digest not in self._stored:
                try:
                    self._stored[digest] = await file_store.save(
                        owner, turn, file.name, file.data, file.media_type, tool_result=is_result
                    )
                except ApiError as error:
                    raise FileRefused(error) from error
                self._note(self._stored[digest], is_result)
        return self._stored[digest]

    def _note(self, info: FileInfo, is_result: bool) -> None:
        mark = {TOOL_RESULT: True} if is_result else {}
        self._uncited[info.id] = {"file_id": info.id, "filename": info.name, **mark}


class FileRefused(Exception):
    """Fails a turn, with a message for its client."""

    def __init__(self, error: ApiError) -> None:
        super().__init__(f"The agent's file was not stored. {error.message}")
        self.failure = Failure(error.code, str(self))


def _digest(file: File, is_result: bool) -> bytes:
    about = (files.plain_name(file.name), files.plain_media_type(file.media_type), is_result)
    return ascii(about).encode() + hashlib.sha256(file.data).digest()


def _made_by(owner: Owner, turn: Turn) -> list[tuple[FileInfo, bool]]:
    enter(owner)
    rows = files.visible(owner).filter(session_id=turn.session_id, turn_id=turn.id).order_by("id")
    return [(files.info(owner, row), row.tool_result) for row in rows]


def _record_use(owner: Owner, turn: Turn, file_id: str) -> None:
    turns.check_lease(owner, turn)
    file_uses.record(owner, turn, [file_id])
