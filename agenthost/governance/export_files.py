"""A person's files in their export, each read a chunk at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from agenthost.governance.export_records import UNREADABLE, Records
from agenthost.governance.scanning import Scan
from agenthost.protocol.wire import encode
from sessions_app import codec
from sessions_app.models import FileUse, StoredFile
from sessions_app.stores import file_storage, files

_COLUMNS = ("size", "purpose", "session_id", "turn_id", "created_at", "used_at", "expires_at", "deleted_at")


def members(records: Records, portable: Callable[[str], str]) -> Iterator[tuple[str, Iterable[bytes]]]:
    """Each file, also those that only a hold keeps, and then the list of them."""
    listed = []
    for row in Scan(StoredFile.objects.of(records.owner).filter(complete=True)).under():
        record = {"id": row.public_id, **{name: getattr(row, name) for name in _COLUMNS}}
        uses = FileUse.objects.of(records.owner).filter(file_id=row.public_id)
        record["read_by_turns"] = sorted(uses.values_list("turn_id", flat=True))
        try:
            info = files.info(records.owner, row)
        except codec.Tampered:
            records.unreadable += 1
            record |= UNREADABLE
        else:
            # With the id first, no two are alike, and none is a name that Windows reserves.
            path = f"files/{info.id}-{portable(info.name)}"
            record |= {"name": info.name, "media_type": info.media_type, "path": path}
            yield path, _content(records, row, record)
        listed.append(encode(record) + b"\n")
    if listed:
        yield "files.jsonl", listed


def _content(records: Records, row: StoredFile, record: dict[str, Any]) -> Iterator[bytes]:
    try:
        for position in range(file_storage.chunk_count(row.size)):
            yield file_storage.chunk(records.owner, row.public_id, position).read(records.owner)
    except (codec.Tampered, file_storage.ObjectLost):
        records.unreadable += 1
        record |= UNREADABLE
