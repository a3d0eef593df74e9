"""What kind of file something is. Clients often state no type, or a wrong one."""

import codecs
import mimetypes
import re

OCTET_STREAM = "application/octet-stream"
# How much of a file's start `media_type_of` looks at.
START_BYTES = 1024
# What clients state when they do not know. Windows takes every CSV file for a workbook.
_VAGUE = re.compile(r"|.*/(octet-stream|unknown|x-www-form-urlencoded|form-data|vnd\.ms-excel)")
# Model services refuse these under any other type.
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    "application/pdf": rb"%PDF-\d",
}
_TEXT = re.compile(r"text/.+|application/(.+\+|x-)?(json|jsonl|ndjson|xml|yaml|toml|javascript|sql|sh)")
_OFFICE = "application/vnd.openxmlformats-officedocument"
# Python's own table, which is the same on every machine, and what that lacks in Python 3.11.
_TYPES = mimetypes.MimeTypes()
for _extension, _type in {
    ".webp": "image/webp",
    ".md": "text/markdown",
    ".jsonl": "application/jsonl",
    ".yaml": "application/yaml",
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
}.items():
    _TYPES.add_type(_type, _extension)


def media_type_of(name: str, start: bytes, stated: str = "") -> str:
    is_vague, start = _VAGUE.fullmatch(stated), start[:START_BYTES]
    signed = next((its for its, signature in _SIGNATURES.items() if re.match(signature, start)), None)
    if signed and (is_vague or stated in ("text/plain", "image/jpg", *_SIGNATURES)):
        return signed
    if not is_vague:
        return stated
    named, compression = _TYPES.guess_type(f"/{name}")
    if named and not compression:
        return named
    if stated.endswith("excel"):
        return stated
    return "text/plain" if _looks_like_text(start) else OCTET_STREAM


def extension_of(media_type: str) -> str:
    return "" if media_type == OCTET_STREAM else _TYPES.guess_extension(media_type) or ""


def is_text(media_type: str) -> bool:
    return bool(_TEXT.fullmatch(media_type))


def _looks_like_text(start: bytes) -> bool:
    try:
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(start)  # It may end inside a character.
    except UnicodeDecodeError:
        return False
    return bool(text) and "".join(text.split()).isprintable()
