import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sessions_app import codec
from sessions_app.stores import owners


@pytest.fixture
def owner(db):
    return owners.find_or_create("default", "alice").as_owner()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.binary(max_size=40), st.sampled_from([1, 500]), st.integers(0), st.integers(0, 7))
def test_any_change_of_a_value_is_refused(owner, piece, times, at, bit):
    stored = codec.encode(owner, "here", data := piece * times)
    assert (codec.decode(owner, "here", stored), codec.plain_size(stored)) == (data, len(data))
    changed = bytearray(stored)
    changed[at % len(stored)] ^= 1 << bit
    for value in (bytes(changed), stored[: at % len(stored)], stored + b"\0"):
        with pytest.raises(codec.Tampered):
            codec.decode(owner, "here", value)


@pytest.mark.parametrize(
    ("tenant", "user", "place"),
    [("default", "bob", "here"), ("acme", "alice", "here"), ("default", "alice", "there")],
)
def test_a_value_opens_only_for_its_owner_and_place(owner, tenant, user, place):
    with pytest.raises(codec.Tampered):
        codec.decode(
            owners.find_or_create(tenant, user).as_owner(), place, codec.encode(owner, "here", b"secret")
        )


def test_equal_content_looks_different_each_time_and_is_compressed_first(owner):
    first, second = (codec.encode(owner, "here", b"again " * 10_000) for _ in range(2))

    assert first != second and len(first) < 200


def test_a_digest_matches_only_within_one_user(owner):
    other = owners.find_or_create("default", "bob").as_owner()

    assert codec.digest(owner, "a", "b") == codec.digest(owner, "a", "b")
    assert len({codec.digest(owner, "a", "b"), codec.digest(owner, "ab"), codec.digest(other, "a", "b")}) == 3
