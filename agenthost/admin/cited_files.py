"""The files that a revealed transcript names, with links that its reveal also opens."""

from dataclasses import dataclass
from typing import Any

from django.core.signing import Signer
from django.urls import reverse
from django.utils.crypto import constant_time_compare

from agenthost.admin import altered, links
from agenthost.protocol.wire import encode
from sessions_app.models import StoredFile
from sessions_app.scopes import Owner
from sessions_app.stores import files

# What an <img> shows with no script and no request of its own.
RASTER_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "image/avif", "image/bmp")
MOST_PER_ITEM = 20


@dataclass(frozen=True)
class Shown:
    info: files.FileInfo
    page: str
    content: str

    @property
    def is_image(self) -> bool:
        return self.info.media_type in RASTER_TYPES


def ids_in(item: dict[str, Any]) -> list[str]:
    return list(dict.fromkeys(files.FILE_ID.findall(encode(item).decode())))[:MOST_PER_ITEM]


def find(owner: Owner, session_id: int, file_ids: list[str]) -> list[Shown]:
    """Those that the owner still has, or that a hold keeps."""
    found = []
    for row in StoredFile.objects.of(owner).filter(public_id__in=file_ids, complete=True).order_by("id"):
        with altered.tolerating(owner):
            query: dict[str, Any] = {"session": session_id, "proof": _proof(session_id, row)}
            found.append(Shown(files.info(owner, row), url(row, **query), url(row, "file_content", **query)))
    return found


def is_cited(row: StoredFile, session_id: int, proof: str) -> bool:
    return constant_time_compare(proof, _proof(session_id, row))


def url(row: StoredFile, view: str = "file", **query: Any) -> str:
    name = f"{links.NAMESPACE}:sessions_app_enduser_{view}"
    return reverse(name, args=[row.end_user_id, row.public_id], query=query)


def _proof(session_id: int, row: StoredFile) -> str:
    return Signer(salt=__name__).signature(f"{session_id}/{row.public_id}")
