"""The JWT issuers that the settings name, and the ids that keep their users apart."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

from agenthost.api import headers, providers
from agenthost.protocol.errors import ApiError
from sessions_app.conf import conf, setting_name
from sessions_app.models import TENANT_NAME

# The name of AGENTHOST_JWT_ISSUER's own issuer.
MAIN = "jwt"
# The prefix of a user of the project's own provider, whose id could otherwise be an account's.
CUSTOM = "custom"
_TAKEN = (MAIN, CUSTOM, providers.DJANGO)
_OPTIONS = ("issuer", "audience", "jwks_url", "user_claim", "tenant", "tenant_claim")
_NAME = re.compile(r"[a-z][a-z0-9_-]{0,31}")
_ESCAPES = str.maketrans({"%": "%25", "/": "%2F", "\\": "%5C"})
_EXAMPLE = '{"partner": {"issuer": "https://login.example.com", "audience": "agents"}}'


@dataclass(frozen=True, kw_only=True)
class Issuer:
    name: str
    issuer: str = ""
    audience: str | list[str] = ""
    jwks_url: str = ""
    user_claim: str = "sub"
    tenant: str = ""
    tenant_claim: str = ""

    def setting(self, option: str) -> str:
        """Where the operator sets this option, for messages."""
        if self.name == MAIN:
            return setting_name(f"jwt_{option}")
        return f'AGENTHOST_JWT_ISSUERS["{self.name}"]["{option}"]'

    def user_id(self, subject: str) -> str:
        """The main issuer's subject as it is, if that is a valid id. Otherwise `name\\subject`.

        No plain id has a backslash and the escaping can be undone, so no two subjects or issuers share an id.
        """
        if self.name == MAIN and not headers.user_id_fault(subject):
            return subject
        return qualified(self.name, subject)


def qualified(name: str, subject: str) -> str:
    return f"{name}\\{subject.translate(_ESCAPES)}"


def is_qualified(value: str) -> bool:
    name, backslash, _ = value.partition("\\")
    if not backslash:
        return False
    beside_accounts = name in (CUSTOM, providers.DJANGO) and providers.DJANGO in providers.names()
    return beside_accounts or any(issuer.name == name for issuer in configured().values())


def check_user_id(value: str) -> None:
    """`headers.check_user_id`, which also lets through the ids that `qualified` makes."""
    if is_qualified(value):
        name, _, subject = value.partition("\\")
        # The name counts toward the length, and after it a colon makes no drive prefix.
        headers.check_user_id(f"{name}_{subject}" if subject.strip(".") else subject)
    else:
        headers.check_user_id(value)


def named_by(claim: object) -> Issuer:
    """The token's `iss` is not verified yet, so it only ever picks among those that are configured."""
    if isinstance(claim, str) and (found := configured().get(claim)):
        return found
    message = "The bearer token's `iss` is not AGENTHOST_JWT_ISSUER, or an issuer in AGENTHOST_JWT_ISSUERS."
    raise ApiError(401, "invalid_token", message)


@cache
def configured() -> dict[str, Issuer]:
    """By `iss`."""
    main = {option: value for option in _OPTIONS if (value := getattr(conf(), f"jwt_{option}"))}
    listed = [Issuer(name=MAIN, **main)] if "issuer" in main else []
    listed += [_from_entry(name, options) for name, options in _entries().items()]
    found: dict[str, Issuer] = {}
    for issuer in listed:
        _check(issuer)
        if (first := found.setdefault(issuer.issuer, issuer)) is not issuer:
            raise ImproperlyConfigured(
                f"{issuer.setting('issuer')} repeats {first.setting('issuer')}. Give each issuer once."
            )
    # Such as an audience, which the operator may believe to apply to every issuer.
    if (
        found
        and "issuer" not in main
        and (stray := [one for one in main if main[one] != getattr(Issuer, one)])
    ):
        raise ImproperlyConfigured(
            f"{setting_name(f'jwt_{stray[0]}')} applies only to AGENTHOST_JWT_ISSUER, which is not set."
        )
    return found


@receiver(setting_changed)
def _forget(**_: Any) -> None:
    configured.cache_clear()


def _entries() -> Mapping[str, Any]:
    given: Any = conf().jwt_issuers or {}
    try:
        entries = json.loads(given, object_pairs_hook=_without_repeats) if isinstance(given, str) else given
    except ValueError as error:
        raise ImproperlyConfigured(f"AGENTHOST_JWT_ISSUERS is not JSON like {_EXAMPLE}: {error}") from None
    if not isinstance(entries, Mapping) or not all(isinstance(one, Mapping) for one in entries.values()):
        raise ImproperlyConfigured(f"AGENTHOST_JWT_ISSUERS must give each issuer a name, as in {_EXAMPLE}.")
    return entries


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    names = [name for name, _ in pairs]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise ImproperlyConfigured(f"AGENTHOST_JWT_ISSUERS has {repeated!r} twice.")
    return dict(pairs)


def _from_entry(name: object, options: Mapping[str, Any]) -> Issuer:
    if not isinstance(name, str) or not _NAME.fullmatch(name) or name in _TAKEN:
        raise ImproperlyConfigured(
            f"AGENTHOST_JWT_ISSUERS has the name {name!r}. Use up to 32 small letters, digits, dashes and "
            f"underscores, starting with a letter. {', '.join(_TAKEN)} are taken."
        )
    if unknown := [option for option in options if option not in _OPTIONS]:
        raise ImproperlyConfigured(
            f"AGENTHOST_JWT_ISSUERS gives {name} the option {unknown[0]!r}. Use {', '.join(_OPTIONS)}."
        )
    return Issuer(name=name, **options)


def _check(issuer: Issuer) -> None:
    for option in _OPTIONS:
        value = getattr(issuer, option)
        if not value and option in ("issuer", "audience", "user_claim"):
            raise ImproperlyConfigured(f"jwt identity needs {issuer.setting(option)}.")
        parts = value if option == "audience" and isinstance(value, list | tuple) else [value]
        if not all(isinstance(part, str) for part in parts):
            raise ImproperlyConfigured(f"{issuer.setting(option)} must be a string.")
    if re.search(r"[,\s]https?://", issuer.issuer):
        raise ImproperlyConfigured(
            f"{issuer.setting('issuer')} takes one issuer. Name each further one in AGENTHOST_JWT_ISSUERS."
        )
    if not issuer.jwks_url and not issuer.issuer.startswith(("https://", "http://")):
        raise ImproperlyConfigured(
            f"{issuer.setting('issuer')} is no URL, so its keys cannot be discovered. "
            f"Set {issuer.setting('jwks_url')}."
        )
    if issuer.tenant and issuer.tenant_claim:
        raise ImproperlyConfigured(
            f"Set {issuer.setting('tenant')} or {issuer.setting('tenant_claim')}, and not both."
        )
    if issuer.tenant and not TENANT_NAME.match(issuer.tenant):
        raise ImproperlyConfigured(
            f"{issuer.setting('tenant')} is no tenant's name. "
            "Use letters, digits, dots, dashes and underscores."
        )
