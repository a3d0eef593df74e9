"""Stores each version of a payload as its difference from an earlier one.

A chain of differences has to be read link by link, so a save may skip the newest links and store their
changes again. It does that while it is cheap, and otherwise only when the chain has grown too long.
"""

from dataclasses import dataclass, replace

from sessions_app import compression

# A smaller payload is stored whole: it would save little, and keep its base from being pruned.
SMALL = 1024
CHEAP_BYTES = 4096
# A branch may go further, or each of those that leave a full chain would store the same changes again.
MOST_LINKS, MOST_LINKS_OF_BRANCH = 16, 24


@dataclass(kw_only=True, eq=False)
class Payload:
    """A checkpoint in memory, linked to those that it is a difference from."""

    # 0 until it is stored.
    position: int = 0
    # For storing it: the position of the checkpoint that it follows, if that is not its base.
    parent: int | None = None
    # Saves since the last one that was stored whole.
    version: int
    codec: str
    size: int
    stored: bytes
    base: "Payload | None"
    is_branch: bool = False
    # Only the newest of a chain keeps this.
    plain: bytes | None = None

    @property
    def data(self) -> bytes:
        self.plain = _decoded(self)
        return self.plain

    @property
    def bases(self) -> list["Payload"]:
        return [*self.base.bases, self.base] if self.base else []


def prepare(latest: Payload | None, codec: str, data: bytes) -> Payload:
    """The payload that follows `latest`. This is the costly part of a save, and needs no transaction."""
    if latest is None or latest.codec != codec or len(data) < max(SMALL, latest.size // 8):
        return _whole(codec, data)
    base = _base_after(latest)
    payload = Payload(
        version=latest.version + 1,
        codec=codec,
        size=len(data),
        stored=compression.compress(data, _decoded(base)),
        base=replace(base, plain=None),
        is_branch=latest.is_branch,
        plain=data,
    )
    # If it has little in common with its bases, it need not keep them.
    if len(payload.stored) > max(CHEAP_BYTES, sum(len(one.stored) for one in payload.bases) / 2):
        whole = _whole(codec, data)
        return whole if len(whole.stored) < 1.1 * len(payload.stored) else payload
    return payload


def _base_after(latest: Payload) -> Payload:
    base, skipped = latest, 0
    # Even an empty difference takes some bytes for each block of the payload.
    cheap = CHEAP_BYTES + latest.size // 2048
    if len(latest.bases) < (MOST_LINKS_OF_BRANCH if latest.is_branch else MOST_LINKS):
        # As a binary counter carries: a link is skipped once as many saves have followed as it covers.
        while (
            base.base
            and base.version - base.base.version <= latest.version + 1 - base.version
            and (skipped := skipped + len(base.stored)) <= cheap
        ):
            base = base.base
        return base
    # Links of like size are joined, so a large one is stored again only when half as much has followed it.
    while base.base and (not skipped or len(base.stored) <= 2 * max(skipped, cheap)):
        base, skipped = base.base, skipped + len(base.stored)
    return base


def _whole(codec: str, data: bytes) -> Payload:
    return Payload(
        version=0, codec=codec, size=len(data), stored=compression.compress(data), base=None, plain=data
    )


def _decoded(payload: Payload) -> bytes:
    if payload.plain is not None:
        return payload.plain
    return compression.decompress(payload.stored, _decoded(payload.base) if payload.base else b"")
