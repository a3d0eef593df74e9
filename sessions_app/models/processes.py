"""Signs of life."""

from django.db import models

from sessions_app import clock


class Heartbeat(models.Model):
    """When a worker's event loop last ran."""

    name = models.CharField(max_length=255, primary_key=True)
    seen_at = models.DateTimeField()


class Ballast(models.Model):
    """Written and deleted at once, to learn whether a database that was full has room again."""

    data = models.CharField(max_length=2**20)


class ClockMark(models.Model):
    """The last time that was believed. There is one row."""

    at = models.DateTimeField(default=clock.now)
    # Of the machine that noted it.
    boot = models.CharField(max_length=36, blank=True)
    uptime = models.FloatField(default=0)
    # The first and the latest reading of a time that does not follow from it.
    doubted_since = models.DateTimeField(null=True)
    doubted_at = models.DateTimeField(null=True)
