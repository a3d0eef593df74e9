"""Suspensions that outlast an erasure."""

from django.db import models


class KeptSuspension(models.Model):
    """Of an erased user or tenant, who would otherwise come back unsuspended with their next request."""

    tenant = models.CharField(max_length=128, db_index=True)
    # Of the tenant's name and the user id, keyed with the stored key.
    digest = models.CharField(max_length=32, unique=True)
    # The id of the erasure's receipt.
    erasure = models.CharField(max_length=40, db_index=True)
