"""What is written about a step once, and never changed."""

from django.db import models

from runs.models.step import step_reference


class Event(models.Model):
    """The first event's body is the step's input, and a `completed` event's is its result."""

    pk = models.CompositePrimaryKey("step_id", "sequence")
    step = step_reference(related_name="events")
    sequence = models.IntegerField()
    attempt = models.IntegerField()
    position = models.BigIntegerField(help_text="Rises across all steps, in the order of their commits.")
    at = models.DateTimeField()
    type = models.TextField()
    key = models.UUIDField(null=True, help_text="Keeps a repeated request from writing a second event.")
    body = models.BinaryField(null=True, help_text="JSON as it came, or a reference to a blob.")

    class Meta:
        indexes = [models.Index(fields=["key"], condition=models.Q(key__isnull=False), name="event_keys")]

    def __str__(self) -> str:
        return f"{self.sequence} {self.type}"


class AttemptFields(models.Model):
    number = models.IntegerField()
    worker_id = models.UUIDField()
    started_at = models.DateTimeField()
    finished_at = models.DateTimeField()
    outcome = models.TextField()
    error = models.BinaryField(null=True)

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return f"attempt {self.number}"


class Attempt(AttemptFields):
    """An attempt that has ended. One that is running is its lease."""

    pk = models.CompositePrimaryKey("step_id", "number")
    step = step_reference(related_name="attempts")
    token = models.UUIDField()


class ListedAttempt(AttemptFields):
    """The same table under a key of one column, since Django's admin cannot list a model with a composite one."""

    token = models.UUIDField(primary_key=True)
    step_id = models.UUIDField()

    class Meta:
        managed = False
        db_table = "runs_attempt"
        verbose_name = "attempt"


class Record(models.Model):
    """A value that a handler gets back when it is replayed."""

    EVERY_GENERATION = -1

    step = step_reference(related_name="records")
    generation = models.IntegerField()
    key = models.TextField()
    kind = models.TextField()
    item = models.TextField(null=True, help_text="Of an addition to memory, what names the item.")
    body = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["step", "generation", "key"], name="one_record_a_key")]
        indexes = [
            # Not on the plain column, for which the planner might take the index of all records.
            models.Index(
                models.Func("step", function="uuid_send", output_field=models.BinaryField()),
                "kind",
                condition=models.Q(kind="tape") | (models.Q(kind="held_model") & ~models.Q(generation=-1)),
                name="record_erasable",
            )
        ]

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"


class Blob(models.Model):
    """A large payload, compressed. It is stored ahead of the commit that refers to it, so as not to slow that."""

    id = models.UUIDField(primary_key=True)
    root_id = models.UUIDField(db_index=True)
    body = models.BinaryField()

    def __str__(self) -> str:
        return str(self.id)


class ModelCall(models.Model):
    """What one call of a model used. NULL means unknown."""

    id = models.UUIDField(primary_key=True, help_text="The key of its progress event.")
    step = step_reference(related_name="model_calls")
    root_id = models.UUIDField(db_index=True)
    attempt = models.IntegerField()
    at = models.DateTimeField(db_index=True)
    node = models.TextField()
    model = models.TextField()
    input_tokens = models.IntegerField(null=True)
    output_tokens = models.IntegerField(null=True)
    cost = models.FloatField(null=True)

    def __str__(self) -> str:
        return self.model


class GuardrailFailure(models.Model):
    step = step_reference(related_name="guardrail_failures")
    root_id = models.UUIDField(db_index=True)
    attempt = models.IntegerField()
    at = models.DateTimeField()
    rule = models.TextField(db_index=True)
    phase = models.TextField()
    reason = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["step", "attempt"], name="one_violation_an_attempt")]

    def __str__(self) -> str:
        return f"{self.rule} ({self.phase})"


class ErasedRetry(models.Model):
    """Marks a run whose retry has been erased. Its work would otherwise seem never to have been done again."""

    retry_of = models.UUIDField(primary_key=True)

    class Meta:
        verbose_name_plural = "erased retries"

    def __str__(self) -> str:
        return str(self.retry_of)
