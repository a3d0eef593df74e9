"""Writes and reads a user's files a chunk at a time, so that none holds much memory, a lock or a thread."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Self, TypeVar

from agenthost.protocol.errors import ApiError, not_found
from agenthost.runtime import callers, threads
from sessions_app import budget, clock, codec, db
from sessions_app.conf import conf, setting_name
from sessions_app.models import StoredFile, Turn
from sessions_app.models.files import chunk_place
from sessions_app.scopes import Owner, enter
from sessions_app.stores import file_storage, files, owners, turns
from sessions_app.stores.files import CHUNK_BYTES, FileInfo

Result = TypeVar("Result")
# The purpose of a file that a turn made, as at OpenAI.
OUTPUT = "assistants_output"


async def save(
    owner: Owner, turn: Turn, name: str, data: bytes, media_type: str, *, tool_result: bool = False
) -> FileInfo:
    """Store a file that a running turn has made. Raises ApiError at a limit, and LeaseLost."""
    async with Writer(owner, len(data), turn) as writer:
        await writer.write(data)
        seconds = None if turn.stored else files.UNSTORED_SECONDS
        return await writer.finish(
            name=name, media_type=media_type, purpose=OUTPUT, seconds=seconds, tool_result=tool_result
        )


async def load(owner: Owner, file_id: str, *, most: int) -> tuple[FileInfo, bytes]:
    """A whole file for a turn, within the byte budget. Raises ApiError if it is unknown or over `most`."""
    info, is_idle = await db.read(_for_turn, owner, file_id)
    if info.size > most:
        message = f"The file {file_id} has {info.size} bytes, and an agent can be given at most {most}."
        raise ApiError(413, "file_too_large", message)
    if reservation := budget.current.get():
        await reservation.reserve(info.size)
    if is_idle:
        await db.write(_note_use, owner, file_id)
    return info, b"".join([chunk async for chunk in chunks(owner, info)])


async def chunks(owner: Owner, info: FileInfo) -> AsyncGenerator[bytes, None]:
    """A file's content. It ends with an ApiError if the file is deleted meanwhile."""
    for position in range(file_storage.chunk_count(info.size)):
        found = await db.read(_chunk, owner, info.id, position)
        with _as_api_errors():
            yield found if isinstance(found, bytes) else await _in_storage(owner, found.read, owner)


async def purge(owner: Owner) -> None:
    """Destroy the owner's deleted files, unless they are held. What this leaves, the next prune destroys."""
    while await db.write(_purge_step, owner):
        pass
    with suppress(file_storage.StorageFailed):
        while rows := await db.read(file_storage.removable, subject=owner.id):
            await _in_storage(owner, file_storage.remove, rows)
            await db.write(file_storage.forget, rows)


class Writer:
    """A new file, which is discarded unless `finish` is reached. `size` is what it has at least."""

    def __init__(self, owner: Owner, size: int, turn: Turn | None = None) -> None:
        self._owner, self._expected, self._turn = owner, size, turn
        self._waiting, self._position, self._size = bytearray(), 0, 0
        self._id, self._is_finished, self._heard_at = "", False, 0.0

    async def __aenter__(self) -> Self:
        self._id = (await self._locked(files.begin, self._owner, self._expected, self._turn)).public_id
        return self

    async def __aexit__(self, *_: object) -> None:
        if not self._is_finished:
            with suppress(db.DatabaseUnavailable):  # It then expires.
                await asyncio.shield(self._discard())

    async def write(self, data: bytes | bytearray) -> None:
        if self._size + len(data) > conf().max_file_bytes:
            raise over_limit("max_file_bytes")
        for start in range(0, len(data), CHUNK_BYTES):
            piece = memoryview(data)[start : start + CHUNK_BYTES]
            self._waiting += piece
            self._size += len(piece)
            # A full chunk waits for one more byte, which tells a small file from a large one.
            if len(self._waiting) > CHUNK_BYTES:
                await self._store_chunk()
        if time.monotonic() > self._heard_at + conf().lease_seconds / 3:
            await self._locked(files.extend, self._owner, self._id, self._size)

    async def finish(self, **about: Any) -> FileInfo:
        """Takes the keywords of `files.finish`."""
        if self._waiting:
            await self._store_chunk()
        info = await self._locked(partial(files.finish, self._owner, self._id, self._size, **about))
        self._is_finished = True
        return info

    async def _store_chunk(self) -> None:
        owner, plain = self._owner, bytes(memoryview(self._waiting)[:CHUNK_BYTES])
        self._waiting = self._waiting[CHUNK_BYTES:]
        value = await threads.for_host(codec.encode, owner, chunk_place(self._id, self._position), plain)
        del plain
        if conf().file_storage and self._size > CHUNK_BYTES:
            row = await self._locked(self._announce)
            try:
                with _as_api_errors():
                    await _in_storage(owner, file_storage.save, row, value)
            except ApiError:
                await db.write(file_storage.confirm, row)
                raise
            await db.write(file_storage.confirm, row)
        else:
            await self._locked(self._insert, value)
        self._position += 1

    def _insert(self, value: bytes) -> None:
        files.extend(self._owner, self._id, self._size)
        file_storage.insert(self._owner, self._id, self._position, value)

    def _announce(self) -> Any:
        files.extend(self._owner, self._id, self._size)
        return file_storage.announce(self._id, self._position)

    async def _locked(self, work: Callable[..., Result], *arguments: Any) -> Result:
        def under_lock() -> Result:
            if self._turn:
                turns.check_lease(self._owner, self._turn)
            else:
                callers.locked_again(self._owner)
            return work(*arguments)

        self._heard_at = time.monotonic()
        with _as_api_errors():
            return await db.write(under_lock)

    async def _discard(self) -> None:
        await db.write(_hide_unfinished, self._owner, self._id)
        await purge(self._owner)


def over_limit(field: str) -> ApiError:
    limit = f"{getattr(conf(), field)} {'files' if field == 'max_user_files' else 'bytes'}"
    if field == "max_file_bytes":
        message = f"The file is larger than the limit of {limit} ({setting_name(field)})."
        return ApiError(413, "file_too_large", message, param="file")
    message = f"A user can store {limit} ({setting_name(field)}). Delete some files first."
    return ApiError(413, "file_quota_exceeded", message, param="file")


@contextmanager
def _as_api_errors() -> Iterator[None]:
    try:
        yield
    except files.OverFileLimit as error:
        raise over_limit(error.field) from None
    except files.Abandoned:
        raise ApiError(408, "request_timeout", "The file came too slowly.", param="file") from None
    except file_storage.StorageFailed:
        message = "The storage of files has failed. The server's log has the cause."
        raise ApiError(503, "storage_unavailable", message, retry_after=2) from None


async def _in_storage(owner: Owner, function: Callable[..., Result], *arguments: Any) -> Result:
    return await threads.for_storage(callers.key_of(owner), function, *arguments)


def _for_turn(owner: Owner, file_id: str) -> tuple[FileInfo, bool]:
    enter(owner)
    if (row := files.find(owner, file_id)) is None:
        raise not_found("file")
    return files.info(owner, row), row.used_at < clock.now() - clock.TOLERANCE


def _note_use(owner: Owner, file_id: str) -> None:
    enter(owner)
    if owners.lock(owner):
        StoredFile.objects.of(owner).filter(public_id=file_id).update(used_at=clock.activity())


def _chunk(owner: Owner, file_id: str, position: int) -> bytes | file_storage.Chunk:
    """Its content, if the database has it."""
    enter(owner)
    found = None
    with suppress(codec.Tampered):
        found = file_storage.chunk(owner, file_id, position)
    # Afterwards, since a file is hidden before it loses a chunk.
    if not files.visible(owner).filter(public_id=file_id).exists():
        raise not_found("file")
    if found is None:
        raise codec.Tampered
    return found.read(owner) if isinstance(found.stored, codec.Bytes) else found


def _hide_unfinished(owner: Owner, file_id: str) -> None:
    enter(owner)
    if owners.lock(owner):
        files.hide(owner, public_id=file_id, complete=False)


def _purge_step(owner: Owner) -> bool:
    enter(owner)
    return files.purge_step(owner)
