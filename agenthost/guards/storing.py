"""Has the `openai` package, which all four frameworks call, ask its service to keep nothing."""

from collections.abc import Mapping
from functools import wraps
from typing import Any
from urllib.parse import urlsplit

from agenthost.agents.turn import running_turn

_NEED_STORAGE = ("conversation", "previous_response_id", "background")


class StoringRefused(RuntimeError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"A model request with {what} would leave the conversation at the model service, out of reach "
            "of erasure. Send the history instead, or register the agent with allow_stored_output=True."
        )


def guard(base_client: Any) -> None:
    build = base_client.BaseClient._build_request

    @wraps(build)
    def build_unstored(client: Any, options: Any, **keywords: Any) -> Any:
        if _forbidden() and options.method.lower() == "post":
            options = _unstored(options, base_client._merge_mappings)
        return build(client, options, **keywords)

    base_client.BaseClient._build_request = build_unstored


def guard_agent_framework(chat_client: Any) -> None:
    """Its Responses client has to know, or it would continue by id what was never stored."""
    client = chat_client.RawOpenAIChatClient
    get_response = client._inner_get_response

    @wraps(get_response)
    def get_unstored(self: Any, *, options: Mapping[str, Any], **keywords: Any) -> Any:
        return get_response(
            self, options={**options, "store": False} if _forbidden() else options, **keywords
        )

    class StoresByDefault:
        def __get__(self, *_: object) -> bool:
            return not _forbidden()

    client._inner_get_response, client.STORES_BY_DEFAULT = get_unstored, StoresByDefault()


def _forbidden() -> bool:
    turn = running_turn.get(None)
    return turn is not None and not turn.may_store


def _unstored(options: Any, merge: Any) -> Any:
    path = urlsplit(options.url).path
    if path.startswith("/conversations"):
        raise StoringRefused("a conversation")
    if not path.endswith(("/responses", "/chat/completions")) or not isinstance(options.json_data, Mapping):
        return options
    body = merge(options.json_data, options.extra_json or {})
    if needing := next(filter(body.get, _NEED_STORAGE), None):
        raise StoringRefused(needing)
    if path.endswith("/responses") and body.get("store") is not False:
        if isinstance(body.get("input"), list):
            body["input"] = [_without_id(item) for item in body["input"] if not _only_stored(item)]
    elif body.get("store"):
        body.pop("metadata", None)  # Chat Completions refuses it on what it does not store.
    else:
        return options
    return options.model_copy(update={"json_data": body | {"store": False}, "extra_json": None})


def _only_stored(item: Mapping[str, Any]) -> bool:
    """The caller takes the service to have kept this reasoning, and the service would refuse its id."""
    return item.get("type") == "reasoning" and not item.get("encrypted_content")


def _without_id(item: Mapping[str, Any]) -> Mapping[str, Any]:
    """With its id, the service would ask for the reasoning that came before the item."""
    follows_reasoning = item.get("type") == "function_call" or item.get("role") == "assistant"
    return {key: value for key, value in item.items() if key != "id"} if follows_reasoning else item
