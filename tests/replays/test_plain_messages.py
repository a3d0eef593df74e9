"""A replay's plain messages take a shorter way through parsing, which must end as the long one does."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agenthost.protocol import parse_items, wire
from agenthost.protocol.chat import messages
from agenthost.protocol.chat.completion import REPLACED
from agenthost.protocol.chat.request import parse_chat
from agenthost.protocol.errors import ApiError
from agenthost.protocol.request import PLAIN

pytestmark = pytest.mark.sqlite_only
LINKED_ID = f"msg_{'1' * 32}"
TEXTS = ["", "Hi", f"Old{REPLACED}New", f"See\n\n[a](/v1/files/file-{'0' * 32}/content#{LINKED_ID})"]
ODD = st.sampled_from([None, "", "x", 1, [], {}])
MESSAGES = st.fixed_dictionaries(
    {
        "role": st.sampled_from([*parse_items.ROLES, "assistant", "tool", "function", None, []]),
        "content": st.sampled_from([*TEXTS, None, 1]),
    },
    optional={"name": ODD}
    | dict.fromkeys(("tool_calls", "refusal", "audio", "function_call"), st.none() | ODD),
)
VALUES = st.recursive(
    st.sampled_from(["a", "\ud83d", "\U0001f600", 1, 10**30, 1.5, float("nan"), float("inf"), None]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["k", "\udc00"]), inner),
    max_leaves=4,
)


def outcome(parse):
    try:
        return parse()
    except ApiError as error:
        return error.code, error.param, error.message


@given(MESSAGES)
def test_a_chat_message_becomes_the_same_item_or_error(message):
    def parse():
        items = parse_chat({"messages": [message]}, PLAIN).wanted.input
        return [item | {"id": item["id"] == LINKED_ID} for item in items]

    short = outcome(parse)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(messages, "_plain", lambda *_: None)
        patch.setattr(parse_items, "_plain_message", lambda *_: None)
        assert short == outcome(parse)


@given(VALUES, st.sampled_from([0, *range(wire.MAX_DEPTH - 3, wire.MAX_DEPTH + 1)]))
def test_a_body_is_cleaned_or_refused_in_the_same_way(value, depth):
    body = b'{"x": %b%b%b}' % (b"[" * depth, json.dumps(value).encode(), b"]" * depth)

    short = outcome(lambda: wire.parse_body(body))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wire, "_is_clean", lambda _: False)
        assert short == outcome(lambda: wire.parse_body(body))
