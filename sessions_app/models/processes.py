"""Signs of life."""

from django.db import models


class Heartbeat(models.Model):
    """When a worker's event loop last ran."""

    name = models.CharField(max_length=255, primary_key=True)
    seen_at = models.DateTimeField()


class Ballast(models.Model):
    """Written and deleted at once, to learn whether a database that was full has room again."""

    data = models.CharField(max_length=2**20)
