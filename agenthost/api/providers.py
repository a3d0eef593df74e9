"""Reads AGENTHOST_IDENTITY, and chooses the one provider that judges a request."""

from functools import cache

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest

from agenthost.api import headers
from sessions_app.conf import conf
from sessions_app.stores import keys

DJANGO = "django"
# Those that know their own credential. A list may have one other.
_RECOGNISING = ("api_key", "jwt", DJANGO)
BUILT_IN = (*_RECOGNISING, "platform")


def names() -> list[str]:
    """In local mode there may be none."""
    given = conf().identity
    listed = _listed(given if isinstance(given, str) else tuple(given))
    return list(listed) or (["api_key"] if conf().hosted else [])


@cache
def _listed(given: str | tuple[str, ...]) -> list[str]:
    parts = given.split(",") if isinstance(given, str) else given
    listed = list(dict.fromkeys(part.strip() for part in parts if part.strip()))
    if len(listed) > 1 and "platform" in listed:
        raise ImproperlyConfigured(
            "AGENTHOST_IDENTITY cannot list platform with another provider: "
            "a caller with no credential could then name any user."
        )
    if len(others := [name for name in listed if name not in _RECOGNISING]) > 1:
        raise ImproperlyConfigured(
            f"AGENTHOST_IDENTITY lists {' and '.join(others)}, but can have only one provider besides "
            "api_key, jwt and django: nothing shows which of them a request is meant for."
        )
    return listed


def trusts_typed_names() -> bool:
    """Whether anyone on this machine may be any user by saying so, as on the chat page."""
    return not conf().hosted and names() in ([], ["platform"])


def choose(request: HttpRequest) -> str:
    """By the kind of credential, whatever the list's order. No other provider is asked after a refusal."""
    listed = names()
    if len(listed) < 2:
        return listed[0] if listed else ""
    token = headers.bearer_token(request)
    if token.startswith(keys.MARK) and "api_key" in listed:
        return "api_key"
    if token and "jwt" in listed:
        return "jwt"
    other = next((name for name in listed if name not in _RECOGNISING), None)
    # A browser adds its cookies by itself, so a token says more of what the caller means.
    if DJANGO in listed and (not other or (has_session(request) and not token)):
        return DJANGO
    return other or "api_key"


def has_session(request: HttpRequest) -> bool:
    return bool(request.COOKIES.get(settings.SESSION_COOKIE_NAME))
