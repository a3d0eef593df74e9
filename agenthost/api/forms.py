"""Parses a form with one file as it arrives. Django's parser would hold a thread, and spool to the disk."""

from urllib.parse import unquote

from django.http import HttpRequest
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from agenthost.agents.media_types import START_BYTES, media_type_of
from agenthost.protocol.errors import ApiError, invalid
from sessions_app.stores.files import plain_media_type

# All of a form but its file's content.
OTHER_BYTES = 64 * 2**10
# How browsers, curl and httpx write these in a name.
_ESCAPES = {"%22": '"', "%0D": "\r", "%0A": "\n"}


class FileForm:
    """After `close`, `name` and `media_type` are those of the field `file`, and `fields` has the rest."""

    def __init__(self, request: HttpRequest) -> None:
        self.name = self.media_type = ""
        self.fields: dict[str, str] = {}
        self.has_file = self._has_ended = False
        self._headers: dict[bytes, bytes] = {}
        self._header, self._value, self._content = bytearray(), bytearray(), bytearray()
        self._field, self._other_bytes, self._start = "", 0, b""
        kind, options = parse_options_header(request.headers.get("content-type"))
        if kind != b"multipart/form-data" or not options.get(b"boundary"):
            raise _malformed("must be multipart/form-data with a boundary, as `curl -F` sends")
        try:
            self._parser = MultipartParser(
                options[b"boundary"],
                {
                    "on_header_field": lambda data, start, end: self._header.extend(data[start:end]),
                    "on_header_value": lambda data, start, end: self._value.extend(data[start:end]),
                    "on_header_end": self._end_header,
                    "on_headers_finished": self._begin_content,
                    "on_part_data": self._add_content,
                    "on_part_end": self._end_part,
                    "on_end": self._end,
                },
            )
        except FormParserError:
            raise _malformed("has a boundary that is too long") from None

    def feed(self, data: bytes) -> bytearray:
        """Returns what `data` has of the file."""
        try:
            self._parser.write(data)
        except FormParserError:
            raise _malformed("is not valid multipart/form-data") from None
        content, self._content = self._content, bytearray()
        self._start += content[: START_BYTES - len(self._start)]
        self._other_bytes += len(data) - len(content)
        if self._other_bytes > OTHER_BYTES:
            raise _too_much()
        return content

    def close(self) -> None:
        if not self._has_ended:
            raise _malformed("ends before its last boundary")
        if not self.has_file:
            raise invalid("file", "is required")
        self.media_type = media_type_of(self.name, self._start, self.media_type)

    def _end_header(self) -> None:
        self._headers[bytes(self._header).lower()] = bytes(self._value)
        self._header, self._value = bytearray(), bytearray()

    def _begin_content(self) -> None:
        headers, self._headers = self._headers, {}
        disposition = headers.get(b"content-disposition", b"")
        options = parse_options_header(disposition)[1]
        self._field = options.get(b"name", b"").decode(errors="replace")
        if self._field != "file":
            return
        if self.has_file:
            raise invalid("file", "can be given only once")
        if b"filename" not in options:
            raise invalid("file", "must be a file with a name, as in `curl -F file=@report.pdf`")
        if headers.get(b"content-transfer-encoding", b"binary").lower() not in (b"binary", b"8bit", b"7bit"):
            raise invalid("file", "must be sent as it is, with no Content-Transfer-Encoding")
        self.has_file, self.name = True, _name(options[b"filename"], disposition)
        self.media_type = plain_media_type(headers.get(b"content-type", b"").decode("latin-1"))

    def _add_content(self, data: bytes, start: int, end: int) -> None:
        (self._content if self._field == "file" else self._value).extend(memoryview(data)[start:end])

    def _end_part(self) -> None:
        if self._field != "file":
            self.fields[self._field], self._value = self._value.decode(errors="replace"), bytearray()

    def _end(self) -> None:
        self._has_ended = True


def _name(filename: bytes, disposition: bytes) -> str:
    # .NET puts a name that is not ASCII here, and a coded copy into `filename`.
    if extended := disposition.partition(b"; filename*=utf-8''")[2].partition(b";")[0]:
        return unquote(extended)
    name = filename.decode(errors="replace")
    for escape, char in _ESCAPES.items():
        name = name.replace(escape, char)
    return name


def _malformed(problem: str) -> ApiError:
    return ApiError(400, "invalid_value", f"The body {problem}.", param="body")


def _too_much() -> ApiError:
    message = f"Apart from the field 'file', the form is larger than the limit of {OTHER_BYTES} bytes."
    return ApiError(413, "request_too_large", message, param="body")
