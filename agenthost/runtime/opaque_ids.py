"""The ids under which agents and frameworks may keep data of their own.

Row ids are never reused, so no other user, and nobody after a deletion or an erasure, gets the same one.
"""

import hashlib
import uuid

from sessions_app.models import EndUser, Session
from sessions_app.stores import renames


def session_key(session: Session) -> str:
    return _of(session, "session")


def user_key(user: EndUser, agent: str) -> str:
    return _of(user, f"user of {renames.first_name(user.tenant, agent)}")


def _of(row: Session | EndUser, what: str) -> str:
    # The time of creation tells apart two databases, and rows that were made after a restore.
    times = [moment and moment.timestamp() for moment in (row.created_at, row.last_deletion_at)]
    return str(uuid.UUID(bytes=hashlib.sha256(f"{what} {row.id} {times}".encode()).digest()[:16], version=4))
