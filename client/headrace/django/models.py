"""The one table that Headrace has in a project's database."""

from datetime import datetime
from typing import ClassVar

from django.db import models


class Unsent(models.Model):
    """Some starts of one flow, or one request to a schedule, that the store couldn't take at their commit."""

    id: "models.BigAutoField[int, int]" = models.BigAutoField(primary_key=True)
    app: "models.TextField[str, str]" = models.TextField()
    flow: "models.TextField[str, str]" = models.TextField()
    schedule: "models.CharField[str, str]" = models.CharField(max_length=512)
    """Not a `TextField`, which some databases can't index."""
    count: "models.IntegerField[int, int]" = models.IntegerField()
    committed: "models.DateTimeField[datetime, datetime]" = models.DateTimeField()
    """By the database's clock, which all the project's hosts share."""
    size: "models.IntegerField[int, int]" = models.IntegerField()
    key_id: "models.CharField[str, str]" = models.CharField(max_length=8)
    """Tells which `SECRET_KEY` encrypted `sealed`."""
    sealed: "models.BinaryField[bytes, bytes]" = models.BinaryField()

    objects: ClassVar["models.Manager[Unsent]"] = models.Manager()

    class Meta:
        default_permissions = ()
        indexes = (models.Index(fields=["schedule"], name="headrace_unsent_schedule"),)

    def __str__(self) -> str:
        return f"{self.count} for {self.flow or self.schedule}"
