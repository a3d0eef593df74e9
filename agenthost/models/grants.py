"""Who may do what in the admin."""

from django.conf import settings
from django.db import models
from django.db.models import Q

from sessions_app.models import Tenant

_REVIEWS = Q(role="reviewer")


class Grant(models.Model):
    """An account's role in one tenant, or with no tenant, in all of them.

    An account has at most one rank there, and can be a reviewer as well.
    """

    class Role(models.TextChoices):
        VIEWER = "viewer"
        AUDITOR = "auditor"
        ADMINISTRATOR = "administrator"
        REVIEWER = "reviewer"

    # Each includes those before it.
    RANKS = (Role.VIEWER, Role.AUDITOR, Role.ADMINISTRATOR)

    # It may be in another database, so no query joins it, and api/account_deletion.py cascades.
    account = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.DO_NOTHING, db_constraint=False, related_name="+"
    )
    tenant = models.ForeignKey(Tenant, models.CASCADE, null=True, related_name="+")
    role = models.CharField(max_length=13, choices=Role)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=fields, condition=condition, name=name)
            for name, fields, condition in (
                ("rank_once_per_tenant", ["account", "tenant"], ~_REVIEWS),
                ("rank_once_for_all", ["account"], ~_REVIEWS & Q(tenant=None)),
                ("reviewer_once_per_tenant", ["account", "tenant"], _REVIEWS),
                ("reviewer_once_for_all", ["account"], _REVIEWS & Q(tenant=None)),
            )
        ]

    def __str__(self) -> str:
        return f"{self.role} for {self.tenant or 'all tenants'}"
