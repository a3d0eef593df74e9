"""What every table of user data shares."""

import secrets
from typing import ClassVar, Self, TypeVar

from django.db import models

from sessions_app.scopes import Owner, UnscopedQuery, is_across_users

Row = TypeVar("Row", bound=models.Model)


def new_uid() -> str:
    """An id for a row that is known before its insert, and that no row gets again after a restore."""
    return secrets.token_hex(16)


class EncryptedField(models.BinaryField):
    """Content, which is written and read only through sessions_app.codec."""

    def get_attname_column(self) -> tuple[str, str]:
        # Under a name that 1.0.0 does not know, so that a process of that release cannot write here.
        return self.get_attname(), f"encrypted_{self.name}"


class GuardedManager(models.Manager[Row]):
    """Refuses every query outside `across_users()`, apart from those that subclasses scope."""

    def get_queryset(self) -> models.QuerySet[Row]:
        if not is_across_users():
            raise UnscopedQuery(f"Query {self.model.__name__} through .of(owner), or inside across_users().")
        return super().get_queryset()

    def _scoped(self, **scope: object) -> models.QuerySet[Row]:
        return super().get_queryset().filter(**scope)


class OwnedManager(GuardedManager[Row]):
    def of(self, owner: Owner) -> models.QuerySet[Row]:
        return self._scoped(end_user_id=owner.id)


class UserData(models.Model):
    """A row that belongs to one end user. Isolation, export and erasure all follow this column."""

    # Each table has an index of its own that starts with this column.
    end_user = models.ForeignKey("sessions_app.EndUser", models.DO_NOTHING, db_index=False, related_name="+")

    objects: ClassVar[OwnedManager[Self]] = OwnedManager()

    class Meta:
        abstract = True

    def place(self, field: str) -> str:
        """What binds an encrypted field to this row. It is made of ids that never change."""
        raise NotImplementedError
