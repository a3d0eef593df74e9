"""Files that items name by id. The id is stored, and an agent is given the content in its place."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from agenthost.agents.turn import Identity
from agenthost.protocol.errors import ApiError, invalid
from agenthost.protocol.items import Item, is_from_agent, parts_of, with_parts
from agenthost.runtime import file_store, inputs, threads
from agenthost.runtime.history import History
from sessions_app import budget, db
from sessions_app.conf import conf
from sessions_app.models import StoredFile
from sessions_app.scopes import Owner
from sessions_app.stores import files

DELETED = "[This file has been deleted.]"
# Each costs every later turn of its branch some reads.
MAX_FILES = 1000


class Content(NamedTuple):
    name: str
    # A data URL.
    url: str


Contents = Mapping[str, Content]


def id_in(part: dict[str, Any]) -> str | None:
    """Any other id is the model service's, in a tool's result or in a history from 1.0.0."""
    file_id: str = part.get("file_id", "")
    return file_id if file_id and files.FILE_ID.fullmatch(file_id) else None


def ids_in(items: Iterable[Item]) -> list[str]:
    """An id is there as often as it is named."""
    return [file_id for item in items for part in parts_of(item) if (file_id := id_in(part))]


def may_name_files(history: History) -> bool:
    return not history.is_read or bool(history.naming_files())


def check(
    identity: Identity, owner: Owner, items: list[Item], param: str, *, as_sent: list[Item], replayed: bool
) -> None:
    """Refuse new items that name a file which the caller lacks, or which no agent can be given.

    A `replayed` history may name a file that has been deleted since, or its chat could not go on.
    """
    named = [(at, part) for at, item in enumerate(items) for part in parts_of(item) if "file_id" in part]
    if not named:
        return
    rows = _rows(owner, ids_in(items))
    answered = max((at for at, item in enumerate(items) if is_from_agent(item)), default=0) if replayed else 0
    total = 0
    for at, part in named:
        row, is_agents = rows.get(part["file_id"]), is_from_agent(items[at])
        if row is None and (is_agents or (at < answered and id_in(part))):
            continue
        if row is None or (row.tool_result and identity.direct and not is_agents):
            message = "No such file. Upload it with POST /v1/files, or send its data."
            raise ApiError(400, "file_not_found", message, param=inputs.param_of(param, items, at, as_sent))
        if (total := total + _encoded(row.size)) > (most := conf().max_body_bytes):
            message = (
                f"A request can give an agent {most * 3 // 4} bytes of files, which is "
                f"AGENTHOST_MAX_BODY_BYTES in Base64. {row.public_id}, of {row.size} bytes, does not fit."
            )
            raise ApiError(413, "file_too_large", message, param=inputs.param_of(param, items, at, as_sent))
        if part["type"] == "input_image" and _media_type(owner, row).partition("/")[0] != "image":
            problem = f"has an input_image whose file is {_media_type(owner, row)}. Send it as an input_file"
            raise invalid(inputs.param_of(param, items, at, as_sent), problem)


def reserve(owner: Owner, history: History, items: Sequence[Item], *, admitted: bool = False) -> int | None:
    """Count a turn's files against the budget. Returns their bytes, or None if it is known to have none."""
    named = ids_in(items)
    if not named and not history.is_read:
        return 0  # A large history is read once the turn runs.
    if not (named := named + ids_in(history.naming_files())):
        return None
    rows = _rows(owner, named)
    sizes = [_encoded(rows[one].size) for one in named if one in rows]
    if not admitted and (history.size + sum(sizes) > conf().max_history_bytes or len(rows) > MAX_FILES):
        raise _history_too_large()
    budget.need(sum(sizes))
    return sum(sizes)


async def load(owner: Owner, history: History, items: list[Item], reserved: int) -> Contents | None:
    """Read a large history, and the files that still exist. Raises ApiError if they cannot be had."""

    def read_history() -> list[str]:
        history.read()
        return ids_in(history.naming_files())

    if not (named := await db.read(read_history) + ids_in(items)):
        return None
    if reservation := budget.current.get():
        reservation.needed -= reserved  # It stays granted, and each file now asks for its own share.
    contents, room = {}, conf().max_history_bytes
    for file_id in dict.fromkeys(named):
        try:
            info, data = await file_store.load(owner, file_id, most=room)
        except ApiError as error:
            if error.status != 404:
                raise _history_too_large() if error.status == 413 else error from None
        else:
            room -= info.size
            contents[file_id] = Content(info.name, await threads.for_host(_data_url, info.media_type, data))
    return contents


def inlined(items: list[Item], contents: Contents) -> list[Item]:
    """As if each file had been sent as data."""
    return [
        with_parts(item, [_inline(part, contents) for part in parts_of(item)]) if ids_in([item]) else item
        for item in items
    ]


def _inline(part: dict[str, Any], contents: Contents) -> dict[str, Any]:
    if not (file_id := id_in(part)):
        return part
    if not (content := contents.get(file_id)):
        return {"type": "input_text", "text": DELETED}
    if part["type"] == "input_image":
        return {"type": "input_image", "detail": part["detail"], "image_url": content.url}
    return {"type": "input_file", "filename": part.get("filename") or content.name, "file_data": content.url}


def _data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _rows(owner: Owner, named: Sequence[str]) -> dict[str, StoredFile]:
    if len(wanted := set(named)) > 10 * MAX_FILES:
        raise _history_too_large()
    return {row.public_id: row for row in files.visible(owner).filter(public_id__in=wanted)}


def _media_type(owner: Owner, row: StoredFile) -> str:
    return files.info(owner, row).media_type


def _encoded(size: int) -> int:
    return (size + 2) // 3 * 4


def _history_too_large() -> ApiError:
    limits = f"{conf().max_history_bytes} bytes or {MAX_FILES} files"
    message = f"With its files, the history is over the limit of {limits}. Delete files, or start anew."
    return ApiError(400, "context_length_exceeded", message, param="input")
