"""The routes under /files. Uploads and downloads are async views, since DRF's would each hold a thread."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

from django.http import HttpRequest, StreamingHttpResponse
from django.http.response import HttpResponseBase
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework.decorators import action
from rest_framework.fields import CharField, ChoiceField, FileField, IntegerField
from rest_framework.request import Request
from rest_framework.response import Response

from agenthost.agents.turn import Identity
from agenthost.api import bodies, errors, forms
from agenthost.api.fields import Constant, UnixTime
from agenthost.api.middleware import IdentifiedRequest
from agenthost.api.pagination import StorePagination
from agenthost.api.queries import Integer, Name, PageQuery
from agenthost.api.rendering import json_response
from agenthost.api.schema import operation
from agenthost.api.serializers import DeletedSerializer, Serializer
from agenthost.api.viewsets import EndUserViewSet, read, write
from agenthost.governance.downloads import file_headers
from agenthost.protocol.errors import invalid
from agenthost.resources import files, purging
from agenthost.runtime import callers, file_store
from sessions_app import budget, db
from sessions_app.conf import conf
from sessions_app.stores.files import CHUNK_BYTES, DRAFT

PURPOSES = ("user_data", "vision", "assistants", "batch", "fine-tune", "evals", DRAFT)
ANCHOR, SECONDS = "expires_after[anchor]", "expires_after[seconds]"
LONGEST_SECONDS = 30 * 86_400
_DEFAULT_SECONDS = {"batch": LONGEST_SECONDS, DRAFT: 7 * 86_400}


class FileSerializer(Serializer):
    id = CharField()
    object = Constant("file")
    bytes = IntegerField(source="size")
    created_at = UnixTime()
    expires_at = UnixTime(allow_null=True)
    filename = CharField(source="name")
    media_type = CharField()
    purpose = CharField(help_text=f"As uploaded, or `{file_store.OUTPUT}` for a file that an agent made.")
    status = Constant("processed")


@extend_schema_field(OpenApiTypes.BINARY)
class _Content(FileField):
    pass


class UploadSerializer(Serializer):
    def get_fields(self) -> dict[str, Any]:
        def choice(*choices: str, **options: Any) -> ChoiceField:
            rule = f"must be one of {', '.join(choices)}"
            rules: Any = {"invalid_choice": rule, "required": f"is required, and {rule}"}
            return ChoiceField(choices, error_messages=rules, **options)

        return {
            "file": _Content(),
            "purpose": choice(*PURPOSES),
            ANCHOR: choice("created_at", required=False),
            SECONDS: Integer(3600, LONGEST_SECONDS, required=False),
        }


class FileQuery(PageQuery):
    limit = Integer(1, 10_000, default=10_000, help_text=f"A page ends early at {files.PAGE_FILES}.")
    purpose = Name("Only the files with this purpose.")


class FilePagination(StorePagination):
    query_class = FileQuery


class FileViewSet(EndUserViewSet):
    tag, lookup_field = "Files", "file_id"
    serializer_class, pagination_class = FileSerializer, FilePagination

    @operation("listFiles")
    def list(self, request: Request) -> Response:
        """List the caller's files."""
        purpose = FileQuery.of(request).get("purpose")
        return self.page(lambda page: read(files.list_own, self.identity, purpose, page))

    @operation(
        "uploadFile", request={"multipart/form-data": UploadSerializer}, responses={200: FileSerializer}
    )
    def create(self, request: Request) -> Response:
        """Upload a file.

        It belongs to the caller, and is unknown to everyone else.
        """
        raise NotImplementedError("This only describes `upload`.")

    @operation("getFile")
    def retrieve(self, request: Request, file_id: str) -> Response:
        """Retrieve a file's name, size and type."""
        return self.answer(read(files.retrieve, self.identity, file_id)[1])

    @operation("deleteFile", responses={200: DeletedSerializer})
    def destroy(self, request: Request, file_id: str) -> Response:
        """Delete a file."""
        purging.finish((write(files.delete, self.identity, file_id), None))
        return Response(DeletedSerializer({"id": file_id, "object": "file"}).data)

    @operation("downloadFile", responses={(200, "*/*"): OpenApiTypes.BINARY})
    @action(detail=True)
    def content(self, request: Request, file_id: str) -> Response:
        """Download a file."""
        raise NotImplementedError("This only describes `download`.")


def transfer_for(request: HttpRequest) -> Callable[..., Awaitable[HttpResponseBase]] | None:
    """The view that serves this request in the viewset's place."""
    views: dict[Any, Any] = {
        ("POST", "agenthost-file-list"): upload,
        ("GET", "agenthost-file-content"): download,
    }
    return views.get((request.method, request.resolver_match and request.resolver_match.url_name))


async def upload(request: IdentifiedRequest) -> HttpResponseBase:
    form, length = forms.FileForm(request), request.headers.get("content-length", "")
    declared = int(length) if length.isdecimal() else 0
    if (at_least := max(declared - forms.OTHER_BYTES, 0)) > conf().max_file_bytes:
        raise file_store.over_limit("max_file_bytes")
    await _reserve(declared or CHUNK_BYTES)
    owner = (await db.write(callers.locked, request.agenthost_identity)).as_owner()
    async with file_store.Writer(owner, at_least) as writer, aclosing(bodies.pieces(request)) as pieces:
        async for piece in pieces:
            had_file, content = form.has_file, form.feed(piece)
            if form.has_file and not had_file:
                _checked(form.fields, partial=True)  # So that a wrong purpose does not wait for the file.
            await writer.write(content)
        form.close()
        info = await writer.finish(name=form.name, media_type=form.media_type, **_options(form.fields))
    return json_response(FileSerializer(info).data)


async def download(request: IdentifiedRequest, file_id: str) -> HttpResponseBase:
    owner, info = await db.read(files.retrieve, request.agenthost_identity, file_id)
    await _reserve(info.size)
    chunks = file_store.chunks(owner, info)
    first = await anext(chunks, b"")  # Most failures can then still be told with a status.
    return StreamingHttpResponse(
        _content(request.agenthost_identity, first, chunks), headers=file_headers(info)
    )


async def _content(
    identity: Identity, chunk: bytes, rest: AsyncGenerator[bytes, None]
) -> AsyncGenerator[bytes, None]:
    """An error cuts the download short of its Content-Length, which every client notices."""
    async with aclosing(rest):
        while chunk:
            yield chunk
            try:
                chunk = await anext(rest, b"")
            except Exception as error:
                raise await errors.refusal_for(identity, error) from None


async def _reserve(size: int) -> None:
    """A transfer holds one chunk, and its encrypted copy."""
    if reservation := budget.current.get():
        await reservation.reserve(min(size, 2 * CHUNK_BYTES))


def _checked(fields: dict[str, str], *, partial: bool = False) -> dict[str, Any]:
    for name in fields:
        if name.startswith("expires_after") and name not in (ANCHOR, SECONDS):
            raise invalid("expires_after", f"must be sent as the fields {ANCHOR} and {SECONDS}")
    # A form in a browser also sends the fields that were left empty.
    serializer = UploadSerializer(data={name: text for name, text in fields.items() if text}, partial=partial)
    del serializer.fields["file"]
    serializer.is_valid(raise_exception=True)
    return dict(serializer.validated_data)


def _options(fields: dict[str, str]) -> dict[str, Any]:
    given = _checked(fields)
    if ANCHOR in given and SECONDS not in given:
        raise invalid(SECONDS, f"is required with {ANCHOR}")
    purpose = given["purpose"]
    return {"purpose": purpose, "seconds": given.get(SECONDS, _DEFAULT_SECONDS.get(purpose))}
