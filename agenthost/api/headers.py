"""The headers that carry identity, read from the raw request so that repeats and encodings show."""

import re
import unicodedata

from django.http import HttpRequest

from agenthost.protocol.errors import ApiError
from sessions_app.conf import conf

USER_HEADER = "x-agent-user-id"
LEGACY_USER_HEADER = "x-agent-user-isolation-key"
CALL_HEADER = "x-agent-foundry-call-id"
MAX_USER_ID = 256
_PRINTABLE = re.compile(r"[ -~]{1,1024}")
_DRIVE = re.compile(r"[A-Za-z]:")


def values(request: HttpRequest, name: str) -> list[bytes]:
    if scope := getattr(request, "scope", None):
        wanted = name.encode()
        return [value.strip(b" \t") for key, value in scope["headers"] if key == wanted]
    return [request.headers[name].encode("latin-1")] if name in request.headers else []


def first(request: HttpRequest, name: str) -> str:
    return sent[0].decode("latin-1") if (sent := values(request, name)) else ""


def bearer_token(request: HttpRequest) -> str:
    scheme, _, token = first(request, "authorization").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def user_header() -> str:
    """The name that refusals give."""
    return conf().user_header.lower() or USER_HEADER


def user_id(request: HttpRequest) -> str | None:
    """The user that the headers name, not yet checked. None if they name none."""
    ours = values(request, USER_HEADER) or values(request, LEGACY_USER_HEADER)
    gateways = values(request, user_header()) if conf().user_header else []
    if len(ours) > 1 or len(gateways) > 1:
        raise _invalid_user("was sent twice")
    # A gateway sets one, and may have passed the other on from its user. Nothing shows which.
    if ours and gateways and ours != gateways:
        raise _invalid_user(f"differs between {user_header()} and {USER_HEADER}")
    try:
        return sent[0].decode() if (sent := gateways or ours) else None
    except UnicodeDecodeError:
        raise _invalid_user("is not UTF-8") from None


def check_user_id(value: str) -> None:
    if fault := user_id_fault(value):
        raise _invalid_user(fault)


def user_id_fault(value: str) -> str | None:
    """A user id is one safe path segment. It is never cleaned up, which could merge two people."""
    if not value.strip("."):
        return "is empty or only dots"
    if len(value) > MAX_USER_ID:
        return f"is longer than {MAX_USER_ID} characters"
    if not value.isprintable() and any(unicodedata.category(char) in ("Cc", "Cs") for char in value):
        return "holds a control character"
    if "/" in value or "\\" in value or _DRIVE.match(value):
        return "holds a slash, a backslash or a drive prefix"
    return None


def call_id(request: HttpRequest) -> str | None:
    sent = first(request, CALL_HEADER)
    if sent and not _PRINTABLE.fullmatch(sent):
        message = f"{CALL_HEADER} must be at most 1024 printable ASCII characters."
        raise ApiError(400, "invalid_call_id", message, param=CALL_HEADER)
    return sent or None


def echoable(request: HttpRequest, name: str) -> str:
    """A header's value if it is safe to send back and to log, else ""."""
    sent = first(request, name)
    return sent if sent and _PRINTABLE.fullmatch(sent) else ""


def _invalid_user(why: str) -> ApiError:
    return ApiError(400, "invalid_user_id", f"The user id {why}.", param=user_header())
