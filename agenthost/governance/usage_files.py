"""A usage report as CSV or JSON. The command, the route and the admin's download all give this."""

import codecs
import zlib
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from django.http import HttpRequest, StreamingHttpResponse

from agenthost.governance import downloads, spreadsheets
from agenthost.governance.usage import FIGURES, Report, Row
from agenthost.protocol.wire import encode, on_one_line
from sessions_app.conf import conf
from sessions_app.models import Tenant
from sessions_app.scopes import snapshot

FORMATS = ("csv", "json")


def export(tenant: Tenant, by: str, format: str, **which: Any) -> Iterator[bytes]:
    """The chunks of a report from one moment. `which` is for Report.

    It is made first, so that a slow download holds no snapshot, and waits compressed.
    """
    with snapshot():
        rows = Report(tenant, **which).rows(by)
        pages = iter(lambda: list(islice(rows, conf().batch_size)), [])
        chunks = [zlib.compress(chunk, 1) for chunk in (_csv(pages, by) if format == "csv" else _json(pages))]
    return map(zlib.decompress, chunks)


def csv_download(request: HttpRequest, tenant: Tenant, by: str, **which: Any) -> StreamingHttpResponse:
    # Without the byte-order mark, Excel takes UTF-8 for the local code page.
    chunks = chain([codecs.BOM_UTF8], export(tenant, by, "csv", **which))
    return downloads.attachment(request, chunks, f"usage-{tenant.name}-by-{by}.csv")


def _csv(pages: Iterator[list[Row]], by: str) -> Iterator[bytes]:
    yield spreadsheets.lines([[by, *(["kind"] if by == "user" else []), *FIGURES]])
    for page in pages:
        named = page if by == "day" else (row | {by: spreadsheets.name(row[by] or "")} for row in page)
        yield spreadsheets.lines(row.values() for row in named)


def _json(pages: Iterator[list[Row]]) -> Iterator[bytes]:
    yield b"["
    for number, page in enumerate(pages):
        yield (b",\n" if number else b"\n") + b",\n".join(on_one_line(encode(row)) for row in page)
    yield b"\n]\n"
