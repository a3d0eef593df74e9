"""The files that a revealed transcript names, with links that its reveal also opens."""

from dataclasses import dataclass
from typing import Any

from django.core.signing import Signer
from django.urls import reverse
from django.utils.crypto import constant_time_compare

from agenthost.admin import altered, links
from agenthost.protocol.wire import encode
from sessions_app.conf import conf
from sessions_app.models import StoredFile
from sessions_app.scopes import Owner
from sessions_app.stores import files

# What an <img> shows with no script and no request of its own.
RASTER_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "image/avif", "image/bmp")


@dataclass(frozen=True)
class Shown:
    info: files.FileInfo
    page: str
    content: str

    @property
    def is_image(self) -> bool:
        return self.info.media_type in RASTER_TYPES


def ids_in(item: dict[str, Any]) -> list[str]:
    return list(dict.fromkeys(files.FILE_ID.findall(encode(item).decode())))


def find(owner: Owner, session_id: int, file_ids: list[str]) -> tuple[list[Shown], list[str]]:
    """Those that the owner still has or that a hold keeps, and the ids of the rest."""
    found, rows, size = {}, StoredFile.objects.of(owner).filter(complete=True), conf().batch_size
    for start in range(0, len(file_ids), size):
        for row in rows.filter(public_id__in=file_ids[start : start + size]).order_by("id"):
            with altered.tolerating(owner):
                query: dict[str, Any] = {"session": session_id, "proof": _proof(session_id, row)}
                page, content = url(row, **query), url(row, "file_content", **query)
                found[row.public_id] = Shown(files.info(owner, row), page, content)
    return list(found.values()), [file_id for file_id in file_ids if file_id not in found]


def is_cited(row: StoredFile, session_id: int, proof: str) -> bool:
    return constant_time_compare(proof, _proof(session_id, row))


def url(row: StoredFile, view: str = "file", **query: Any) -> str:
    name = f"{links.NAMESPACE}:sessions_app_enduser_{view}"
    return reverse(name, args=[row.end_user_id, row.public_id], query=query)


def _proof(session_id: int, row: StoredFile) -> str:
    return Signer(salt=__name__).signature(f"{session_id}/{row.public_id}")
