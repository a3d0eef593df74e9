"""Sends a file to a browser or a client while it is being made."""

from collections.abc import AsyncIterator, Iterator

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, StreamingHttpResponse
from django.utils.http import content_disposition_header

_TYPES = {"zip": "application/zip", "jsonl": "application/jsonl", "csv": "text/csv; charset=utf-8"}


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
