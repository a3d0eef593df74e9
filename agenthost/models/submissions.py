"""The note that a form of the admin was sent, by which every instance knows a second sending."""

from django.db import models

from sessions_app import clock


class Submission(models.Model):
    # A digest of a secret that only the operator's browser can name.
    id = models.CharField(max_length=64, primary_key=True)
    # Encrypted with that secret. None while the form is being carried out, and emptied within minutes.
    outcome = models.BinaryField(null=True)
    at = models.DateTimeField(default=clock.now)

    def __str__(self) -> str:
        return f"Form sent at {self.at}"
