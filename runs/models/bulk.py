"""Sets of runs that are being cancelled or retried."""

from django.db import models


class BulkAction(models.Model):
    id = models.UUIDField(primary_key=True)
    action = models.TextField()
    caller = models.TextField(help_text="Whose rights each run is acted on with.")
    scope = models.TextField()
    failed_descendants = models.BooleanField()
    state = models.TextField(default="counted")
    total = models.IntegerField(default=0)
    already_retried = models.IntegerField(default=0)
    done = models.IntegerField(default=0)
    skipped = models.IntegerField(default=0)
    refused = models.IntegerField(default=0)
    first_refusal = models.TextField(null=True)
    holdup = models.TextField(null=True)
    is_reported = models.BooleanField(default=False, help_text="Its caller has been told how it ended.")
    created_at = models.DateTimeField()
    due_at = models.DateTimeField(db_index=True, help_text="When the sweep takes it over if it runs, or else drops it.")

    def __str__(self) -> str:
        return f"{self.action} {self.scope}"


class BulkRun(models.Model):
    pk = models.CompositePrimaryKey("bulk_id", "number")
    bulk = models.ForeignKey(BulkAction, models.CASCADE, related_name="runs", db_index=False, db_constraint=False)
    number = models.BigIntegerField(help_text="The run's.")
    run_id = models.UUIDField()
    outcome = models.TextField(null=True)
    retry_id = models.UUIDField(null=True)
    reason = models.TextField(null=True)

    class Meta:
        indexes = [models.Index(fields=["bulk", "number"], condition=models.Q(outcome=None), name="bulk_runs_to_do")]

    def __str__(self) -> str:
        return str(self.run_id)
