"""What sleeping and waiting steps wait for."""

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models.functions import Coalesce


class Wait(models.Model):
    """The particulars of a step that is a sleep, a signal's wait or an approval, whose data is the step's input."""

    step_id = models.UUIDField(primary_key=True)
    root_id = models.UUIDField(db_index=True)
    parent_id = models.UUIDField()
    position = models.BigIntegerField()
    key = models.TextField(help_text="As its handler named it.")
    kind = models.TextField()
    name = models.TextField(help_text="A signal's name, or an approval's question.")
    approvers = ArrayField(models.TextField())
    deadline_at = models.DateTimeField(null=True)
    answer = models.BinaryField(null=True, help_text="What the step is to complete with, once that is known.")

    class Meta:
        indexes = [models.Index(fields=["position"], condition=models.Q(kind="approval"), name="wait_approvals")]

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class Signal(models.Model):
    """Kept until a wait takes it."""

    key = models.UUIDField(unique=True)
    root_id = models.UUIDField()
    step_key = models.UUIDField(null=True, help_text="Of the step that it is for, as in a retry too. NULL for any.")
    name = models.TextField()
    body = models.BinaryField()
    taken_by = models.UUIDField(null=True)

    class Meta:
        indexes = [
            # By where it is: with the wait that took it, or else at the address of a step or of the whole run.
            # With a plain `id`, the planner could take this and the primary key for each other, and read all of either.
            models.Index(
                "root_id", "name", Coalesce("taken_by", "step_key", "root_id"), models.F("id") + 0, name="signal_places"
            )
        ]

    def __str__(self) -> str:
        return self.name
