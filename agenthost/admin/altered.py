"""Lets a page be shown although some stored content has been altered."""

from collections.abc import Iterator
from contextlib import contextmanager

from agenthost.runtime import refusals
from sessions_app.codec import Tampered
from sessions_app.scopes import Owner

NOTE = "Altered in the database"


@contextmanager
def tolerating(owner: Owner) -> Iterator[None]:
    """Audits it, and leaves the block. Set what to show in its place beforehand."""
    try:
        yield
    except Tampered:
        refusals.append_mismatch(owner)
