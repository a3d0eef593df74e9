"""All that is held on one person, as a zip from one moment."""

import hashlib
import io
import tempfile
import time
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import IO, Any
from urllib.parse import quote

from agenthost.governance import actions, audit_log, export_files, export_records, webhooks
from agenthost.governance.errors import Refused, checked_reason, locked_user
from agenthost.protocol.wire import encode
from agenthost.runtime import refusals
from sessions_app import audit, clock, codec
from sessions_app.models import AuditEntry, EndUser, Session, SpentKey
from sessions_app.scopes import Owner, snapshot, transaction_of
from sessions_app.stores import file_storage

FORMAT = "agenthost.export.1"
CHUNK_BYTES = 2**16
# File systems allow a name 255 bytes, and a user id can have four times that.
MAX_NAME_BYTES = 200
Member = tuple[str, Iterable[bytes]]


def export_user(owner: Owner, *, actor: str, reason: str = "") -> Iterator[bytes]:
    """Audit the export, and return the chunks of its zip.

    The zip is made first, so that a slow download holds no snapshot. It waits encrypted in a temporary file.
    """
    reason = checked_reason(reason, required=False)
    with transaction_of(owner):
        locked_user(owner)
        audit.record("export", actor=actor, tenant=owner.tenant, subject=owner.id, reason=reason)
    records = export_records.Records(owner)
    try:
        with ExitStack() as stack:
            file = stack.enter_context(tempfile.TemporaryFile())
            with snapshot():
                chunks = _zipped(_members(_whole_user(owner), records))
                sizes = [file.write(codec.encode(owner, "export", chunk, compress=False)) for chunk in chunks]
            if records.unreadable:
                refusals.append_mismatch(owner)
            file.seek(0)
            return _read_back(owner, file, sizes, stack.pop_all())
    except OSError as error:
        message = f"The export cannot be written to a temporary file: {error.strerror}."
        raise Refused(503, "no_room", message) from None
    except file_storage.StorageFailed:
        message = "The storage of files has failed, so the export would be incomplete. The log has the cause."
        raise Refused(503, "storage_unavailable", message) from None
    except codec.Tampered:
        refusals.append_mismatch(owner)
        raise Refused(
            409, "key_altered", "This user's key was altered, so nothing of theirs opens."
        ) from None


def _whole_user(owner: Owner) -> EndUser:
    user = EndUser.objects.of(owner).select_related("tenant").first()
    # A hold stops an erasure, and what is left then stays as it is.
    if user is None or ((user.erasing or user.tenant.erasing) and not user.held_since):
        raise Refused(409, "erasure_in_progress", "This user's data is being erased.")
    return user


def _read_back(owner: Owner, file: IO[bytes], sizes: list[int], closing: ExitStack) -> Iterator[bytes]:
    with closing:
        for size in sizes:
            yield codec.decode(owner, "export", file.read(size))


def _members(user: EndUser, records: export_records.Records) -> Iterator[Member]:
    owner = user.as_owner()
    about = {"format": FORMAT, "exported_at": clock.now(), **export_records.user(user)}
    yield "user.json", _json(about)
    taken: set[str] = set()
    for session, record in records.sessions():
        yield _session_name(owner, session, taken), _json(record)
    for agent, entries in records.memories():
        yield f"{_folder(owner, agent)}/memory.json", _json(entries)
    yield from export_files.members(records, _file_name)
    if (done := actions.recorded(end_user=user)).exists():
        yield "actions.jsonl", (encode(action) + b"\n" for action in actions.described(done))
    if used := export_records.usage(owner):
        yield "usage.jsonl", (encode(day) + b"\n" for day in used)
    if spent := list(SpentKey.objects.of(owner).order_by("id").values("digest", "until")):
        yield "spent-keys.json", _json(spent)
    if (sent := webhooks.deliveries(end_user=user)).exists():
        yield "deliveries.jsonl", (encode(webhooks.describe_delivery(row)) + b"\n" for row in sent.iterator())
    audited = AuditEntry.objects.filter(subject=owner.id)
    yield "audit.jsonl", audit_log.json_lines(audited, export_records.audit_entry)
    if records.unreadable:
        yield (
            "UNREADABLE.txt",
            [b"%d values were altered in the database, and are left out.\n" % records.unreadable],
        )


def _session_name(owner: Owner, session: Session, taken: set[str]) -> str:
    """The session's address. No key has a dot, so a name with a suffix cannot be another's."""
    name = f"{_folder(owner, session.agent)}/c-{session.key}"
    if session.deleted_at:
        return f"{name}.deleted-{session.id}.json"
    # A conversation may be named like a chain, and many file systems ignore case.
    if name.lower() in taken:
        return f"{name}.{session.id}.json"
    taken.add(name.lower())
    return f"{name}.json"


def _folder(owner: Owner, agent: str) -> str:
    name = _portable(owner.user_id).encode()
    if len(name) > MAX_NAME_BYTES:
        name = name[:MAX_NAME_BYTES] + b"~" + hashlib.sha256(name).hexdigest()[:16].encode()
    folder = f"a-{_portable(agent)}"
    return f"{folder}/u-{name.decode(errors='ignore')}" if name else folder


def _file_name(name: str) -> str:
    """Cut at the start, which keeps the extension."""
    return _portable(name).encode()[-MAX_NAME_BYTES:].decode(errors="ignore")


def _portable(name: str) -> str:
    """With percent signs for what Windows refuses in a name, and for what cannot be seen."""
    body = name.rstrip(". ")
    safe = (char if char.isprintable() and char not in '"<>*?:|%\\' else quote(char) for char in body)
    return "".join(safe) + "".join(f"%{ord(char):02X}" for char in name[len(body) :])


def _json(value: Any) -> Iterator[bytes]:
    """JSON in pieces. An iterator becomes a list, one member a line, and is never held whole."""
    if isinstance(value, Iterator):
        yield b"["
        for index, member in enumerate(value):
            yield b",\n" if index else b"\n"
            yield from _json(member)
        yield b"]"
    elif isinstance(value, dict) and any(isinstance(member, Iterator) for member in value.values()):
        for index, (key, member) in enumerate(value.items()):
            yield b"%b%b:" % (b"," if index else b"{", encode(key))
            yield from _json(member)
        yield b"}"
    else:
        yield encode(value)


class _Pipe(io.RawIOBase):
    """A file that cannot seek, so that zipfile never goes back to what has been sent."""

    def __init__(self) -> None:
        self.waiting = bytearray()

    def write(self, data: Any) -> int:
        self.waiting += data
        return len(data)

    def take(self) -> bytes:
        taken, self.waiting = self.waiting, bytearray()
        return bytes(taken)


def _zipped(members: Iterable[Member]) -> Iterator[bytes]:
    pipe, now = _Pipe(), time.gmtime()[:6]
    with zipfile.ZipFile(pipe, "w") as archive:
        for name, pieces in members:
            info = zipfile.ZipInfo(name, now)
            info.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(info, "w", force_zip64=True) as member:
                for piece in pieces:
                    member.write(piece)
                    if len(pipe.waiting) >= CHUNK_BYTES:
                        yield pipe.take()
    yield pipe.take()
