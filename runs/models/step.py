"""One call of a target."""

from typing import Any, get_args

from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q
from django.db.models.functions import Coalesce

from atfgraph.wire.steps import Status
from atfgraph.wire.workers import FORMAT

_ROOTS = Q(parent=None)


def step_reference(**options: Any) -> "models.ForeignKey[Any, Any]":
    """The engine writes a step and its rows in one statement, so a constraint would only add a trigger to each row."""
    return models.ForeignKey("runs.Step", models.DO_NOTHING, db_constraint=False, db_index=False, **options)


class Step(models.Model):
    """No index covers a column that changes in an ordinary life, so those updates stay on their page."""

    id = models.UUIDField(primary_key=True)
    number = models.BigIntegerField(help_text="Rises in the order of creation.")
    root = step_reference(related_name="+")
    parent = step_reference(related_name="children", null=True)
    key = models.UUIDField(help_text="From the chain of operation keys: the handler's idempotency key.")
    depth = models.IntegerField()
    attached = models.BooleanField(help_text="Cancelled even when its parent completes.")
    superseded = models.BooleanField(db_default=False, help_text="Its parent makes this call afresh if it comes to it.")
    generation = models.IntegerField(null=True, help_text="In format 1: its parent's, if replays must call it.")
    format = models.SmallIntegerField(db_default=FORMAT, help_text="In which its handler's calls are stored.")
    kind = models.TextField(null=True, help_text="For a wait, which no worker runs: sleep, signal or approval.")
    join_name = models.TextField(null=True)
    retry_of = models.UUIDField(null=True, help_text="On a root, the run that it retries.")
    reused_from = models.UUIDField(null=True)
    lineage = models.TextField(null=True, help_text="What it hands down to its children, as JSON.")
    slot = models.UUIDField(null=True, help_text="Its group under a concurrency limit.")
    slot_limit = models.IntegerField(null=True)
    exclusive = models.BooleanField(null=True, help_text="Its slot is a lock, which it keeps until it ends.")
    lender = models.UUIDField(null=True, help_text="The nearest step above it in the same group.")

    target = models.TextField()
    version = models.TextField()
    caller = models.TextField()
    owner = models.TextField(help_text="The caller of the root.")
    session_id = models.TextField(null=True)
    labels = models.JSONField(null=True)
    priority = models.IntegerField()
    max_attempts = models.IntegerField()
    max_recoveries = models.IntegerField()
    timeout_seconds = models.FloatField(null=True)

    state = models.TextField(choices=[(state, state) for state in get_args(Status)])
    attempt = models.IntegerField()
    failures = models.IntegerField(db_default=0, help_text="Retries so far, and so the handler's generation.")
    recoveries = models.IntegerField(db_default=0)
    parked = models.BooleanField(db_default=False)
    woken = models.BooleanField(db_default=False, help_text="Has been parked in this generation.")
    last_sequence = models.IntegerField()
    step_count = models.IntegerField(db_default=1, help_text="On a root, the size of its run.")
    error = models.BinaryField(null=True)

    created_at = models.DateTimeField()
    started_at = models.DateTimeField(null=True)
    attempt_started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["number"], condition=_ROOTS, name="step_roots"),
            models.Index(fields=["created_at"], condition=_ROOTS, name="step_roots_by_time"),
            models.Index(fields=["target", "number"], condition=_ROOTS, name="step_roots_by_target"),
            models.Index(fields=["owner", "number"], condition=_ROOTS, name="step_roots_by_owner"),
            models.Index(fields=["number"], condition=_ROOTS & Q(error__isnull=False), name="step_roots_unsuccessful"),
            models.Index(
                fields=["session_id", "number"], condition=_ROOTS & Q(session_id__isnull=False), name="step_turns"
            ),
            # One commit files all pending labels. By default those would be 4 MB, from thousands of other runs.
            GinIndex(
                fields=["labels"], condition=Q(labels__isnull=False), name="step_labels", gin_pending_list_limit=64
            ),
            models.Index(fields=["retry_of"], condition=Q(retry_of__isnull=False), name="step_retries"),
            # Under the same condition as the next, the planner would take either for both while they are empty.
            models.Index(fields=["root", "number"], condition=Q(depth__gt=0), name="step_path"),
            models.Index(fields=["parent", "key"], condition=Q(parent__isnull=False), name="step_children"),
            # Not on the plain column, for which the planner might take the one above.
            models.Index(
                Coalesce("parent", "root"),
                condition=Q(error__isnull=False, superseded=False),
                name="step_children_to_redo",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.target} {self.id}"
