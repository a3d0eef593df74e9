"""Sends a file to a browser or a client while it is being made."""

import re
from collections.abc import AsyncIterator, Iterator

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, StreamingHttpResponse
from django.utils.http import content_disposition_header

from sessions_app.stores.files import OCTET_STREAM, FileInfo

_TYPES = {"zip": "application/zip", "jsonl": "application/jsonl", "csv": "text/csv; charset=utf-8"}
# What no browser runs as a page, a script or a style, even when a front end makes a blob: URL of it.
_HARMLESS = re.compile(
    r"image/(png|jpeg|gif|webp|avif|bmp|tiff|heic)|(audio|video)/[a-z0-9.-]+|text/(plain|csv|markdown)"
    r"|application/(pdf|json|jsonl|zip|gzip|msword|vnd\.ms-(excel|powerpoint))"
    r"|application/vnd\.(openxmlformats-officedocument|oasis\.opendocument)\.[a-z.]+"
)


def file_headers(info: FileInfo) -> dict[str, str]:
    """For a user's file. The type, the disposition and the policy would each keep it from running."""
    return {
        "content-type": info.media_type if _HARMLESS.fullmatch(info.media_type) else OCTET_STREAM,
        "content-length": str(info.size),
        "content-disposition": str(content_disposition_header(True, info.name)),
        "content-security-policy": "sandbox; default-src 'none'; frame-ancestors 'none'",
        "x-content-type-options": "nosniff",
        "cross-origin-resource-policy": "same-site",
        "cache-control": "no-store",
        "x-accel-buffering": "no",  # nginx would spool it to its disk.
    }


def attachment(request: HttpRequest, chunks: Iterator[bytes], filename: str) -> StreamingHttpResponse:
    response = streamed(request, chunks, _TYPES[filename.rpartition(".")[2]])
    response["content-disposition"] = str(content_disposition_header(True, filename))
    return response


def streamed(request: HttpRequest, chunks: Iterator[bytes], content_type: str) -> StreamingHttpResponse:
    headers = {"content-type": content_type, "cache-control": "no-store"}
    # Django reads an iterator of the wrong kind into memory whole.
    content = _one_by_one(chunks) if isinstance(request, ASGIRequest) else chunks
    return StreamingHttpResponse(content, headers=headers)


async def _one_by_one(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    while (chunk := await sync_to_async(lambda: next(chunks, None))()) is not None:
        yield chunk
