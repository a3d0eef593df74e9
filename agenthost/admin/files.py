"""A person's files: their list, which has no content, and one file after a reveal."""

import codecs
from collections.abc import Iterator
from itertools import chain, islice

from django.contrib.admin.views.main import PAGE_VAR
from django.http import Http404, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404, redirect

from agenthost.admin import altered, cited_files, pages, sessions
from agenthost.admin.access import AdminRequest, Role, query_number
from agenthost.admin.audit_details import in_words
from agenthost.admin.forms import ReasonForm
from agenthost.admin.paging import CappedPaginator
from agenthost.governance import downloads
from sessions_app import clock
from sessions_app.models import EndUser, StoredFile
from sessions_app.scopes import Owner, across_users
from sessions_app.stores import file_storage, files

TEXT_BYTES = 64 * 2**10
_TEXT_ENDINGS = ("json", "jsonl", "xml", "yaml", "javascript")
_STORAGE_FAILED = "The storage of files has failed. The server's log has the cause."


@across_users()
def list_page(request: AdminRequest, user: EndUser) -> HttpResponse:
    rows = StoredFile.objects.filter(end_user=user, complete=True).defer("about").order_by("-id")
    if wanted := request.GET.get("file"):  # From a search.
        rows = rows.filter(id=_load(user, wanted).id)
    current, now = query_number(request, PAGE_VAR, 1), clock.now()
    page = CappedPaginator(rows, current).page(current)
    shown = [
        (row, cited_files.url(row), in_words(row.purpose), row.expires_at and row.expires_at <= now)
        for row in page
    ]
    may_reveal = request.operator.may(Role.AUDITOR, user.tenant_id)
    return pages.render(request, "files", "Files", user, page=page, rows=shown, may_reveal=may_reveal)


def file_page(request: AdminRequest, user: EndUser, file_id: str) -> HttpResponseBase:
    row, owner = _load(user, file_id), user.as_owner()
    if not _is_revealed(request, row):
        return _ask(request, user, row)
    try:
        with altered.tolerating(owner):
            content = f"{cited_files.url(row, 'file_content')}?{request.GET.urlencode()}"
            file = cited_files.Shown(files.info(owner, row), request.path, content)
            text = _start_of_text(owner, row, file.info.media_type)
            is_cut = row.size > TEXT_BYTES
            return pages.render(request, "file", "File", user, row=row, file=file, text=text, is_cut=is_cut)
    except file_storage.StorageFailed:
        return pages.render(request, "notice", "File", user, status=503, text=_STORAGE_FAILED)
    return pages.render(request, "notice", "File", user, status=409, text=altered.NOTE)


def content(request: AdminRequest, user: EndUser, file_id: str) -> HttpResponseBase:
    row, owner = _load(user, file_id), user.as_owner()
    if not _is_revealed(request, row):
        return redirect(cited_files.url(row))
    try:
        with altered.tolerating(owner):
            headers, chunks = downloads.file_headers(files.info(owner, row)), _chunks(owner, row)
            first = list(islice(chunks, 1))  # Most failures can then still be told on a page.
            response = downloads.streamed(request, chain(first, chunks), headers["content-type"])
            for name, value in headers.items():
                response[name] = value
            return response
    except file_storage.StorageFailed:
        return pages.render(request, "notice", "File", user, status=503, text=_STORAGE_FAILED)
    return pages.render(request, "notice", "File", user, status=409, text=altered.NOTE)


def _load(user: EndUser, file_id: str) -> StoredFile:
    if not files.FILE_ID.fullmatch(file_id):
        raise Http404
    with across_users():
        return get_object_or_404(StoredFile.objects.of(user.as_owner()), public_id=file_id, complete=True)


def _is_revealed(request: AdminRequest, row: StoredFile) -> bool:
    """By itself, or as part of a session that cites it."""
    session_id, proof = query_number(request, "session"), request.GET.get("proof", "")
    return sessions.is_revealed(request, row.public_id) or (
        sessions.is_revealed(request, session_id) and cited_files.is_cited(row, session_id, proof)
    )


def _ask(request: AdminRequest, user: EndUser, row: StoredFile) -> HttpResponseBase:
    def act(reason: str) -> HttpResponse:
        sessions.record_reveal(request, user, reason, file=row.id)
        sessions.keep_revealed(request, row.public_id)
        return redirect(cited_files.url(row))

    text = (
        f"You will see this one file, with its name, for {sessions.REVEAL_MINUTES} minutes. "
        "Everyone who opens this person's page will see that you looked."
    )
    return pages.confirm(request, ReasonForm, act, user, "Reveal file", text, button="Reveal")


def _chunks(owner: Owner, row: StoredFile) -> Iterator[bytes]:
    for position in range(file_storage.chunk_count(row.size)):
        with across_users():
            chunk = file_storage.chunk(owner, row.public_id, position)
        yield chunk.read(owner)


def _start_of_text(owner: Owner, row: StoredFile, media_type: str) -> str | None:
    """None unless it is text. HTML and SVG are, and are shown as their source."""
    is_text = media_type.startswith("text/") or media_type.replace("+", "/").split("/")[-1] in _TEXT_ENDINGS
    if not is_text:
        return None
    start = next(_chunks(owner, row), b"")[:TEXT_BYTES]
    is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return start.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
