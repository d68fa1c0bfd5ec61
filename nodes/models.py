"""Nodes, their capabilities and the processes that serve them."""

from datetime import datetime
from typing import Any

import msgspec
from django.contrib.postgres.fields import ArrayField
from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator
from django.db import connection, models

from atfgraph.cron import next_tick
from atfgraph.errors import AtfgraphError


class Node(models.Model):
    """A label at one version."""

    label = models.TextField()
    version = models.TextField()
    registered_at = models.DateTimeField(auto_now=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["label", "version"], name="one_node_a_version")]

    def __str__(self) -> str:
        return f"{self.label} {self.version}"


class Capability(models.Model):
    RETIRED = " retired "  # In the name of a replaced definition, kept because it says where its steps have secrets.

    node = models.ForeignKey(Node, models.CASCADE, related_name="capabilities")
    name = models.TextField()
    definition = models.TextField(help_text="As JSON text, since jsonb would reorder a schema's properties.")

    class Meta:
        verbose_name_plural = "capabilities"
        constraints = [models.UniqueConstraint(fields=["node", "name"], name="one_capability_a_name")]

    def __str__(self) -> str:
        return f"{self.node.label}.{self.name}"


class Worker(models.Model):
    """One process, for as long as it lives. Its leases all expire with it, so one write renews any number."""

    id = models.UUIDField(primary_key=True)
    node = models.ForeignKey(Node, models.CASCADE, related_name="workers")
    name = models.TextField()
    caller = models.TextField(help_text="The key that registered it, and alone may act as it.")
    targets = ArrayField(models.TextField())
    capacity = models.IntegerField()
    started_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.name


class Pause(models.Model):
    """Steps of the targets that match stay in the queue."""

    pattern = models.TextField(primary_key=True, help_text="For LIKE.")
    target = models.TextField(help_text="As it was typed.")
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.target


class WakeHook(models.Model):
    """Where to ping when a node that scales to zero has work. It stands for the version that registered last."""

    label = models.TextField(primary_key=True)
    url = models.TextField()
    secret = models.TextField(help_text="Signs the pings. It gives no access to this server.")
    next_ping_at = models.DateTimeField(null=True)
    last_error = models.TextField(blank=True)

    def __str__(self) -> str:
        return self.label


class Schedule(models.Model):
    """Starts a run at each tick, as the caller `schedule:NAME`."""

    name = models.CharField(max_length=201, unique=True, validators=[RegexValidator(r"^[\w.-]+\Z")])
    target = models.CharField(max_length=201)
    input = models.TextField(default="{}", help_text="A JSON object.")
    cron = models.CharField(max_length=255, help_text="Minute, hour, day, month and weekday, such as 0 7 * * *")
    timezone = models.CharField(max_length=255, default="UTC")
    enabled = models.BooleanField(default=True)
    declared_by = models.TextField(blank=True, editable=False, help_text="The node whose code declares it, if any.")
    next_at = models.DateTimeField(null=True, editable=False, db_index=True)
    last_run_id = models.UUIDField(null=True, editable=False)
    last_outcome = models.TextField(blank=True, editable=False)

    def __str__(self) -> str:
        return self.name

    def save(self, *args: Any, **kwargs: Any) -> None:
        self.next_at = next_tick(self.cron, self.timezone, database_time()) if self.enabled else None
        super().save(*args, **kwargs)

    def clean(self) -> None:
        try:
            next_tick(self.cron, self.timezone, database_time())
        except AtfgraphError as error:
            raise ValidationError(error.message) from None
        try:
            msgspec.json.decode(self.input, type=dict)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValidationError({"input": f"This must be a JSON object: {error}."}) from None


def database_time() -> datetime:
    with connection.cursor() as cursor:
        cursor.execute("SELECT atf_now()")
        now: datetime = cursor.fetchone()[0]
        return now
