"""The details of an audit entry, as phrases."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from django.template.defaultfilters import filesizeformat

from agenthost.admin.columns import moment_text, number
from agenthost.governance.approvals import DECIDERS
from agenthost.runtime.refusals import MISMATCH

_REFUSALS = {
    "invalid_api_key": "an API key was missing, wrong, revoked or expired",
    "invalid_operator_key": "an operator key was missing, wrong, revoked or expired",
    "invalid_token": "a token was missing or not valid",
    "invalid_credentials": "the credentials were refused",
    "invalid_tenant": "the tenant's name was missing or not valid",
    "missing_user_identity": "the request named no user",
    MISMATCH: "stored content was altered, or is another user's",
}
# A detail's label, where its name will not do.
_LABELS = {
    "agents": "allowed agents",
    "bytes_freed": "freed",
    "code": "because",
    "count": "times",
    "deleted": "rows deleted",
    "left": "left under the old name",
    "erasure": "receipt",
    "fact": "repeated",
    "at": "first done",
    "file": "file no.",
    "first": "from entry",
    "hold": "id",
    "last": "to entry",
    "input": "per million input tokens",
    "output": "per million output tokens",
    "ledger": "covered by the ledger",
    "new": "new name",
    "old": "old name",
    "operator": "operator key",
    "origin": "address",
    "replayed": "facts repeated",
    "run": "run no.",
    "scope": "of a",
    "session": "session no.",
    "turn": "turn id",
    "unstored": "unstored turns",
    "waits_for_hold": "waits for a hold's release",
}
_VALUES: dict[str, Callable[[Any], str]] = {
    "at": lambda text: moment_text(datetime.fromisoformat(text)),
    "decided_at": lambda text: moment_text(datetime.fromisoformat(text)),
    "bytes_freed": filesizeformat,
    "cause": lambda code: DECIDERS.get(code) or in_words(code),
    "code": lambda code: _REFUSALS.get(code) or in_words(code),
    "deleted": lambda counts: number(sum(counts.values())),  # The receipt has each kind.
    "left": lambda counts: ", ".join(f"{in_words(kind)}: {n}" for kind, n in counts.items()) or "nothing",
    "format": lambda code: {"csv": "CSV", "jsonl": "JSON Lines"}.get(code, code),
    "key": lambda prefix: f"{prefix}…",
    "scope": lambda code: "person" if code == "user" else code,
}


def phrases(details: dict[str, Any]) -> list[tuple[str, str]]:
    """Pairs of a label and a value."""
    pairs = []
    for key, value in details.items():
        if key == "changes":
            pairs += [(_label(name), f"{_word(old)} → {_word(new)}") for name, (old, new) in value.items()]
        elif isinstance(value, dict) and key not in _VALUES:
            pairs += phrases(value)
        else:
            pairs.append((_label(key), _VALUES.get(key, _word)(value)))
    return pairs


def in_words(code: str) -> str:
    return code.replace("_", " ").replace(".", " ")


def _label(key: str) -> str:
    return _LABELS.get(key) or in_words(key)


def _word(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value in (None, []):
        return "none"
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
