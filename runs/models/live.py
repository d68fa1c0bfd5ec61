"""Narrow tables that hold only what is unfinished, so that the hot path does not grow with history."""

from django.db import models


class QueueEntry(models.Model):
    """A step that no worker holds. It can be claimed unless `hold` says why not, or its group is full."""

    step_id = models.UUIDField(primary_key=True)
    root_id = models.UUIDField()
    position = models.BigIntegerField()
    lane = models.TextField(db_collation="C")
    target = models.TextField(db_collation="C")
    owner = models.TextField(db_collation="C")
    priority = models.IntegerField()
    depth = models.IntegerField()
    hold = models.TextField(null=True)
    rated_caller = models.TextField(db_collation="C", null=True, help_text="Whose rate policies it has yet to pass.")
    slot = models.UUIDField(null=True)
    slot_limit = models.IntegerField(null=True)
    is_behind = models.BooleanField(help_text="Others go first under its concurrency limit, so claims pass it by.")
    lender = models.UUIDField(null=True, help_text="Whose slot it may use or, if it holds one, is using.")
    holds_slot = models.BooleanField(db_default=False, help_text="It has kept a lock from its last lease.")
    is_recovered = models.BooleanField(db_default=False, help_text="A worker has died while running it.")
    patience = models.FloatField(null=True, help_text="Seconds without a worker that it bears; NULL once it has run.")
    not_before = models.DateTimeField(null=True, help_text="The end of a delay that a session's turn may outlast.")
    due_at = models.DateTimeField(null=True, help_text="When its hold ends, or its patience is next looked at.")

    class Meta:
        verbose_name_plural = "queue entries"
        indexes = [
            models.Index(
                fields=["lane", "target", "owner", "priority", "-depth", "position"],
                condition=models.Q(hold=None, is_behind=False),
                name="queue_ready",
            ),
            models.Index(
                fields=["slot", "lane", "owner", "depth", "-priority", "position"],
                condition=models.Q(hold=None, slot__isnull=False),
                name="queue_slots",
            ),
            models.Index(
                fields=["lender", "-depth", "position"],
                condition=models.Q(hold=None, lender__isnull=False),
                name="queue_borrowers",
            ),
            models.Index(
                fields=["rated_caller", "target", "owner", "-priority", "position"],
                condition=models.Q(hold="rate"),
                name="queue_rates",
            ),
            models.Index(fields=["slot"], condition=models.Q(holds_slot=True), name="queue_holders"),
            models.Index(fields=["slot"], condition=models.Q(is_behind=False, slot__isnull=False), name="queue_fronts"),
            models.Index(fields=["hold"], condition=models.Q(is_recovered=True), name="queue_recovered"),
            models.Index(fields=["position"], condition=models.Q(hold="approval"), name="queue_approvals"),
            models.Index(fields=["due_at"], condition=models.Q(due_at__isnull=False), name="queue_due"),
        ]

    def __str__(self) -> str:
        return str(self.step_id)


class Lease(models.Model):
    """A step that a worker holds. It lasts while that worker keeps renewing."""

    step_id = models.UUIDField(primary_key=True)
    root_id = models.UUIDField()
    token = models.UUIDField()
    worker_id = models.UUIDField(db_index=True)
    waiting = models.BooleanField(db_default=False)
    stopped = models.BooleanField(db_default=False, help_text="Its clock is not running.")
    warm = models.BooleanField(db_default=False, help_text="It is in a durable wait, or the steps below it are.")
    slot = models.UUIDField(null=True)
    lender = models.UUIDField(null=True)
    started_at = models.DateTimeField()
    deadline_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [models.Index(fields=["slot"], condition=models.Q(slot__isnull=False), name="lease_slots")]

    def __str__(self) -> str:
        return str(self.step_id)


class OpenCall(models.Model):
    """A model call that a lease's holder has sent and not yet counted."""

    id = models.UUIDField(primary_key=True, help_text="The key that its progress event will have.")
    step_id = models.UUIDField(db_index=True)
    model = models.TextField()
    event = models.BinaryField(help_text="That event's body, if the attempt ends first.")

    def __str__(self) -> str:
        return self.model


class Turn(models.Model):
    """An unfinished root in a session. Only a session's first turn runs."""

    step_id = models.UUIDField(primary_key=True)
    session = models.UUIDField(help_text="Derived from the owner and the session's id.")
    position = models.BigIntegerField()

    class Meta:
        indexes = [models.Index(fields=["session", "position"], name="turn_order")]

    def __str__(self) -> str:
        return str(self.step_id)


class Listener(models.Model):
    """A wait that has yet to get its signal, under each address at which one can reach it."""

    pk = models.CompositePrimaryKey("step_id", "address")
    step_id = models.UUIDField()
    address = models.UUIDField(help_text="Its run's id or, below the root, the key of the step that waits.")
    root_id = models.UUIDField()
    name = models.TextField()
    position = models.BigIntegerField()

    class Meta:
        indexes = [models.Index(fields=["root_id", "name", "address", "position"], name="listener_order")]

    def __str__(self) -> str:
        return self.name


class Closing(models.Model):
    """An ended step whose descendants are being cancelled. Meanwhile nothing in its run can start or write."""

    step_id = models.UUIDField()
    root_id = models.UUIDField(db_index=True)
    attached_only = models.BooleanField()
    created_at = models.DateTimeField()

    def __str__(self) -> str:
        return str(self.step_id)


class Server(models.Model):
    """A server process's heartbeat."""

    id = models.UUIDField(primary_key=True)
    beat_at = models.DateTimeField()
    unbroken_since = models.DateTimeField(help_text="Since when some server has been there to take renewals.")

    def __str__(self) -> str:
        return str(self.id)


class Pulse(models.Model):
    """One row, which says when a sweep last ran. Celery can stop consuming and say nothing."""

    swept_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"swept at {self.swept_at}"


class Tally(models.Model):
    """The running totals behind /metrics, which all servers share."""

    state = models.BinaryField()

    def __str__(self) -> str:
        return "tally"
