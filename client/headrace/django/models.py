"""The one table that Headrace has in a project's database."""

from datetime import datetime
from typing import ClassVar

from django.db import models


class Unsent(models.Model):
    """Some starts, or one request to a schedule, that are committed but may not be in the store yet."""

    id: "models.BigAutoField[int, int]" = models.BigAutoField(primary_key=True)
    app: "models.TextField[str, str]" = models.TextField()
    flow: "models.TextField[str, str]" = models.TextField()
    """The names of its starts' flows, for a person to read."""
    schedule: "models.CharField[str, str]" = models.CharField(max_length=512)
    """Not a `TextField`, which some databases can't index."""
    count: "models.IntegerField[int, int]" = models.IntegerField()
    """Of its starts and requests. It is 0 in a row that is only one of another's `parts`."""
    committed: "models.DateTimeField[datetime, datetime]" = models.DateTimeField()
    """By the database's clock, which all the project's hosts share."""
    writer: "models.CharField[str, str]" = models.CharField(max_length=16)
    """A random name for the commit that wrote it."""
    sweeper: "models.CharField[str, str]" = models.CharField(max_length=16)
    """A random name for its latest lease. It is empty for the first, which is its writer's."""
    leased: "models.DateTimeField[datetime | None, datetime | None]" = models.DateTimeField(null=True)
    """When that lease was taken or renewed, unless it has been given up."""
    size: "models.BigIntegerField[int, int]" = models.BigIntegerField()
    key_id: "models.CharField[str, str]" = models.CharField(max_length=8)
    """Tells which `SECRET_KEY` encrypted `sealed`."""
    sealed: "models.BinaryField[bytes, bytes]" = models.BinaryField()
    parts: "models.TextField[str, str]" = models.TextField()
    """The ids of the rows in which a long `sealed` goes on, with spaces between."""

    objects: ClassVar["models.Manager[Unsent]"] = models.Manager()

    class Meta:
        default_permissions = ()
        indexes = (models.Index(fields=["schedule"], name="headrace_unsent_schedule"),)

    def __str__(self) -> str:
        return f"{self.count} for {self.flow or self.schedule}"
