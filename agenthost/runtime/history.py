"""The items that a turn inherits from its branch."""

from collections.abc import Iterator

from agenthost.protocol.errors import ApiError
from sessions_app import budget
from sessions_app.conf import conf
from sessions_app.models import Turn
from sessions_app.scopes import Owner, enter
from sessions_app.stores import turns

# Reading 20 MB takes 0.1 s, for which an admission would hold SQLite's one write lock.
READ_AT_ONCE_BYTES = 2**20


class History:
    """Made and read in transactions. A large one is read only when it is iterated, or by `read`."""

    def __init__(
        self, owner: Owner, tip: Turn | None, *, admitted: bool = False, bodies: list[bytes] | None = None
    ) -> None:
        """`bodies` is a history that is only in memory, and has no tip."""
        self._owner, self._tip_id = owner, tip.id if tip else None
        self.size = turns.history_bytes(owner, tip) if bodies is None else sum(map(len, bodies))
        if not admitted and self.size > (most := conf().max_history_bytes):
            message = f"The history is over the limit of {most} bytes. Delete items, or start anew."
            raise ApiError(400, "context_length_exceeded", message, param="input")
        budget.need(self.size)
        is_read_now = bodies is None and self.size <= READ_AT_ONCE_BYTES
        self.bodies = turns.history(owner, self._tip_id) if is_read_now else bodies

    def __iter__(self) -> Iterator[bytes]:
        if self.bodies is None:
            self.bodies = turns.history(self._owner, self._tip_id)
        return iter(self.bodies)

    def read(self) -> None:
        """In a transaction of its own."""
        enter(self._owner)
        iter(self)

    def may_hold(self, item_id: str) -> bool:
        """A quick test that spares the usual turn from decoding its history."""
        if self.bodies is None:
            return turns.referenced_items(self._owner, [item_id]).exists()
        return not item_id.replace("_", "").isalnum() or item_id.encode() in b"".join(self.bodies)
