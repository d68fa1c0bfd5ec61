"""What many steps read and write together."""

from django.db import models


class Memory(models.Model):
    pk = models.CompositePrimaryKey("scope", "key")
    scope = models.TextField(db_collation="C", help_text="run:ID, session:ID, node:LABEL or shared:NAME.")
    key = models.TextField(db_collation="C")
    value = models.BinaryField()
    version = models.BigIntegerField()
    expires_at = models.DateTimeField(null=True)

    class Meta:
        verbose_name_plural = "memory"
        indexes = [
            models.Index(fields=["expires_at"], condition=models.Q(expires_at__isnull=False), name="memory_expiry")
        ]

    def __str__(self) -> str:
        return f"{self.scope} {self.key}"


class MemoryFloor(models.Model):
    """The highest version that has gone from a scope of memory. New items start above it, so no key has one twice."""

    scope = models.TextField(primary_key=True, db_collation="C")
    version = models.BigIntegerField()

    def __str__(self) -> str:
        return self.scope


class Budget(models.Model):
    """The limits on a step and all below it, and what has been spent of them."""

    step_id = models.UUIDField(primary_key=True)
    max_tokens = models.BigIntegerField(null=True)
    max_cost = models.FloatField(null=True)
    max_model_calls = models.IntegerField(null=True)
    max_steps = models.IntegerField(null=True)
    tokens = models.BigIntegerField(db_default=0)
    cost = models.FloatField(null=True, db_default=0, help_text="NULL once a call of unknown cost has been counted.")
    model_calls = models.IntegerField(db_default=0)
    steps = models.IntegerField(db_default=1)

    def __str__(self) -> str:
        return str(self.step_id)


class RateBucket(models.Model):
    """One allowance under a rate policy, as the time by which all that it has admitted is paid off."""

    key = models.UUIDField(primary_key=True)
    paid_off_at = models.DateTimeField()
    last_was_root = models.BooleanField(help_text="Whether a root or children took from it last.")
    wanted_until = models.DateTimeField(
        null=True, help_text="The other side was refused, and may come back until then."
    )

    def __str__(self) -> str:
        return str(self.key)
