"""Who may do what in the admin."""

from django.conf import settings
from django.db import models
from django.db.models import Q

from sessions_app.models import Tenant


class Grant(models.Model):
    """An account's role in one tenant, or with no tenant, in all of them."""

    class Role(models.TextChoices):
        VIEWER = "viewer"
        AUDITOR = "auditor"
        ADMINISTRATOR = "administrator"

    account = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    tenant = models.ForeignKey(Tenant, models.CASCADE, null=True, related_name="+")
    role = models.CharField(max_length=13, choices=Role)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["account", "tenant"], name="grant_once_per_tenant"),
            models.UniqueConstraint(fields=["account"], condition=Q(tenant=None), name="grant_once_for_all"),
        ]

    def __str__(self) -> str:
        return f"{self.role} for {self.tenant or 'all tenants'}"
