import django.contrib.postgres.fields
import django.contrib.postgres.indexes
import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="ListedAttempt",
            fields=[
                ("number", models.IntegerField()),
                ("worker_id", models.UUIDField()),
                ("started_at", models.DateTimeField()),
                ("finished_at", models.DateTimeField()),
                ("outcome", models.TextField()),
                ("error", models.BinaryField(null=True)),
                ("token", models.UUIDField(primary_key=True, serialize=False)),
                ("step_id", models.UUIDField()),
            ],
            options={
                "verbose_name": "attempt",
                "db_table": "runs_attempt",
                "managed": False,
            },
        ),
        migrations.CreateModel(
            name="Blob",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("root_id", models.UUIDField(db_index=True)),
                ("body", models.BinaryField()),
            ],
        ),
        migrations.CreateModel(
            name="Budget",
            fields=[
                ("step_id", models.UUIDField(primary_key=True, serialize=False)),
                ("max_tokens", models.BigIntegerField(null=True)),
                ("max_cost", models.FloatField(null=True)),
                ("max_model_calls", models.IntegerField(null=True)),
                ("max_steps", models.IntegerField(null=True)),
                ("tokens", models.BigIntegerField(db_default=0)),
                (
                    "cost",
                    models.FloatField(
                        db_default=0, help_text="NULL once a call of unknown cost has been counted.", null=True
                    ),
                ),
                ("model_calls", models.IntegerField(db_default=0)),
                ("steps", models.IntegerField(db_default=1)),
            ],
        ),
        migrations.CreateModel(
            name="Closing",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("step_id", models.UUIDField()),
                ("root_id", models.UUIDField(db_index=True)),
                ("attached_only", models.BooleanField()),
                ("created_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="OpenCall",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        help_text="The key that its progress event will have.", primary_key=True, serialize=False
                    ),
                ),
                ("step_id", models.UUIDField(db_index=True)),
                ("model", models.TextField()),
                ("event", models.BinaryField(help_text="That event's body, if the attempt ends first.")),
            ],
        ),
        migrations.CreateModel(
            name="Pulse",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("swept_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="RateBucket",
            fields=[
                ("key", models.UUIDField(primary_key=True, serialize=False)),
                ("paid_off_at", models.DateTimeField()),
                ("last_was_root", models.BooleanField(help_text="Whether a root or children took from it last.")),
                (
                    "wanted_until",
                    models.DateTimeField(
                        help_text="The other side was refused, and may come back until then.", null=True
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Server",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("beat_at", models.DateTimeField()),
                (
                    "unbroken_since",
                    models.DateTimeField(help_text="Since when some server has been there to take renewals."),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Tally",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("state", models.BinaryField()),
            ],
        ),
        migrations.CreateModel(
            name="Lease",
            fields=[
                ("step_id", models.UUIDField(primary_key=True, serialize=False)),
                ("root_id", models.UUIDField()),
                ("token", models.UUIDField()),
                ("worker_id", models.UUIDField(db_index=True)),
                ("waiting", models.BooleanField(db_default=False)),
                ("stopped", models.BooleanField(db_default=False, help_text="Its clock is not running.")),
                ("slot", models.UUIDField(null=True)),
                ("lender", models.UUIDField(null=True)),
                ("started_at", models.DateTimeField()),
                ("deadline_at", models.DateTimeField(null=True)),
            ],
            options={
                "indexes": [
                    models.Index(condition=models.Q(("slot__isnull", False)), fields=["slot"], name="lease_slots")
                ],
            },
        ),
        migrations.CreateModel(
            name="Memory",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "scope", "key", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "scope",
                    models.TextField(db_collation="C", help_text="run:ID, session:ID, node:LABEL or shared:NAME."),
                ),
                ("key", models.TextField(db_collation="C")),
                ("value", models.BinaryField()),
                ("version", models.BigIntegerField()),
                ("expires_at", models.DateTimeField(null=True)),
            ],
            options={
                "verbose_name_plural": "memory",
                "indexes": [
                    models.Index(
                        condition=models.Q(("expires_at__isnull", False)), fields=["expires_at"], name="memory_expiry"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="QueueEntry",
            fields=[
                ("step_id", models.UUIDField(primary_key=True, serialize=False)),
                ("root_id", models.UUIDField()),
                ("position", models.BigIntegerField()),
                ("lane", models.TextField(db_collation="C")),
                ("target", models.TextField(db_collation="C")),
                ("owner", models.TextField(db_collation="C")),
                ("priority", models.IntegerField()),
                ("depth", models.IntegerField()),
                ("hold", models.TextField(null=True)),
                (
                    "rated_caller",
                    models.TextField(db_collation="C", help_text="Whose rate policies it has yet to pass.", null=True),
                ),
                ("slot", models.UUIDField(null=True)),
                ("slot_limit", models.IntegerField(null=True)),
                (
                    "is_behind",
                    models.BooleanField(help_text="Others go first under its concurrency limit, so claims pass it by."),
                ),
                ("lender", models.UUIDField(help_text="Whose slot it may use.", null=True)),
                (
                    "patience",
                    models.FloatField(
                        help_text="Seconds without a worker that it bears; NULL once it has run.", null=True
                    ),
                ),
                (
                    "not_before",
                    models.DateTimeField(help_text="The end of a delay that a session's turn may outlast.", null=True),
                ),
                (
                    "due_at",
                    models.DateTimeField(help_text="When its hold ends, or its patience is next looked at.", null=True),
                ),
            ],
            options={
                "verbose_name_plural": "queue entries",
                "indexes": [
                    models.Index(
                        condition=models.Q(("hold", None), ("is_behind", False)),
                        fields=["lane", "target", "owner", "priority", "-depth", "position"],
                        name="queue_ready",
                    ),
                    models.Index(
                        condition=models.Q(("hold", None), ("slot__isnull", False)),
                        fields=["slot", "lane", "owner", "priority", "-depth", "position"],
                        name="queue_slots",
                    ),
                    models.Index(
                        condition=models.Q(("hold", None), ("lender__isnull", False)),
                        fields=["lender", "-depth", "position"],
                        name="queue_borrowers",
                    ),
                    models.Index(
                        condition=models.Q(("hold", "rate")),
                        fields=["rated_caller", "target", "owner", "-priority", "position"],
                        name="queue_rates",
                    ),
                    models.Index(condition=models.Q(("hold", "approval")), fields=["position"], name="queue_approvals"),
                    models.Index(condition=models.Q(("due_at__isnull", False)), fields=["due_at"], name="queue_due"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Signal",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.UUIDField(unique=True)),
                ("root_id", models.UUIDField()),
                (
                    "step_key",
                    models.UUIDField(
                        help_text="Of the step that it is for, as in a retry too. NULL for any.", null=True
                    ),
                ),
                ("name", models.TextField()),
                ("body", models.BinaryField()),
                ("taken_by", models.UUIDField(null=True)),
            ],
            options={
                "indexes": [models.Index(fields=["root_id", "name", "taken_by", "id"], name="signal_order")],
            },
        ),
        migrations.CreateModel(
            name="Step",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("number", models.BigIntegerField(help_text="Rises in the order of creation.")),
                ("key", models.UUIDField(help_text="From the chain of operation keys: the handler's idempotency key.")),
                ("depth", models.IntegerField()),
                ("attached", models.BooleanField(help_text="Cancelled even when its parent completes.")),
                (
                    "superseded",
                    models.BooleanField(
                        db_default=False, help_text="Its parent makes this call afresh if it comes to it."
                    ),
                ),
                (
                    "generation",
                    models.IntegerField(help_text="Its parent's when it was made, if replays must call it.", null=True),
                ),
                (
                    "kind",
                    models.TextField(
                        help_text="For a wait, which no worker runs: sleep, signal or approval.", null=True
                    ),
                ),
                ("join_name", models.TextField(null=True)),
                ("retry_of", models.UUIDField(help_text="On a root, the run that it retries.", null=True)),
                ("reused_from", models.UUIDField(null=True)),
                ("lineage", models.TextField(help_text="What it hands down to its children, as JSON.", null=True)),
                ("slot", models.UUIDField(help_text="Its group under a concurrency limit.", null=True)),
                ("slot_limit", models.IntegerField(null=True)),
                ("lender", models.UUIDField(help_text="The nearest step above it in the same group.", null=True)),
                ("target", models.TextField()),
                ("version", models.TextField()),
                ("caller", models.TextField()),
                ("owner", models.TextField(help_text="The caller of the root.")),
                ("session_id", models.TextField(null=True)),
                ("labels", models.JSONField(null=True)),
                ("priority", models.IntegerField()),
                ("max_attempts", models.IntegerField()),
                ("max_recoveries", models.IntegerField()),
                ("timeout_seconds", models.FloatField(null=True)),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("queued", "queued"),
                            ("running", "running"),
                            ("waiting", "waiting"),
                            ("completed", "completed"),
                            ("failed", "failed"),
                            ("cancelled", "cancelled"),
                            ("timed_out", "timed_out"),
                        ]
                    ),
                ),
                ("attempt", models.IntegerField()),
                (
                    "failures",
                    models.IntegerField(db_default=0, help_text="Retries so far, and so the handler's generation."),
                ),
                ("recoveries", models.IntegerField(db_default=0)),
                ("parked", models.BooleanField(db_default=False)),
                ("woken", models.BooleanField(db_default=False, help_text="Has been parked in this generation.")),
                ("last_sequence", models.IntegerField()),
                ("step_count", models.IntegerField(db_default=1, help_text="On a root, the size of its run.")),
                ("error", models.BinaryField(null=True)),
                ("created_at", models.DateTimeField()),
                ("started_at", models.DateTimeField(null=True)),
                ("attempt_started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                (
                    "parent",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="children",
                        to="runs.step",
                    ),
                ),
                (
                    "root",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="runs.step",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Record",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("generation", models.IntegerField()),
                ("key", models.TextField()),
                ("kind", models.TextField()),
                ("body", models.BinaryField()),
                (
                    "step",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="records",
                        to="runs.step",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ModelCall",
            fields=[
                ("id", models.UUIDField(help_text="The key of its progress event.", primary_key=True, serialize=False)),
                ("root_id", models.UUIDField(db_index=True)),
                ("attempt", models.IntegerField()),
                ("at", models.DateTimeField(db_index=True)),
                ("node", models.TextField()),
                ("model", models.TextField()),
                ("input_tokens", models.IntegerField(null=True)),
                ("output_tokens", models.IntegerField(null=True)),
                ("cost", models.FloatField(null=True)),
                (
                    "step",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="model_calls",
                        to="runs.step",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="GuardrailFailure",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("root_id", models.UUIDField(db_index=True)),
                ("attempt", models.IntegerField()),
                ("at", models.DateTimeField()),
                ("rule", models.TextField(db_index=True)),
                ("phase", models.TextField()),
                ("reason", models.TextField()),
                (
                    "step",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="guardrail_failures",
                        to="runs.step",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "step_id", "sequence", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("sequence", models.IntegerField()),
                ("attempt", models.IntegerField()),
                (
                    "position",
                    models.BigIntegerField(help_text="Rises across all steps, in the order of their commits."),
                ),
                ("at", models.DateTimeField()),
                ("type", models.TextField()),
                ("key", models.UUIDField(help_text="Keeps a repeated request from writing a second event.", null=True)),
                ("body", models.BinaryField(help_text="JSON as it came, or a reference to a blob.", null=True)),
                (
                    "step",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="events",
                        to="runs.step",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Attempt",
            fields=[
                ("number", models.IntegerField()),
                ("worker_id", models.UUIDField()),
                ("started_at", models.DateTimeField()),
                ("finished_at", models.DateTimeField()),
                ("outcome", models.TextField()),
                ("error", models.BinaryField(null=True)),
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "step_id", "number", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("token", models.UUIDField()),
                (
                    "step",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="attempts",
                        to="runs.step",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Turn",
            fields=[
                ("step_id", models.UUIDField(primary_key=True, serialize=False)),
                ("session", models.UUIDField(help_text="Derived from the owner and the session's id.")),
                ("position", models.BigIntegerField()),
            ],
            options={
                "indexes": [models.Index(fields=["session", "position"], name="turn_order")],
            },
        ),
        migrations.CreateModel(
            name="Wait",
            fields=[
                ("step_id", models.UUIDField(primary_key=True, serialize=False)),
                ("root_id", models.UUIDField(db_index=True)),
                ("parent_id", models.UUIDField()),
                ("position", models.BigIntegerField()),
                ("key", models.TextField(help_text="As its handler named it.")),
                ("kind", models.TextField()),
                ("name", models.TextField(help_text="A signal's name, or an approval's question.")),
                ("approvers", django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), size=None)),
                ("deadline_at", models.DateTimeField(null=True)),
                (
                    "answer",
                    models.BinaryField(help_text="What the step is to complete with, once that is known.", null=True),
                ),
            ],
            options={
                "indexes": [
                    models.Index(condition=models.Q(("kind", "approval")), fields=["position"], name="wait_approvals")
                ],
            },
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(condition=models.Q(("parent", None)), fields=["number"], name="step_roots"),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(condition=models.Q(("parent", None)), fields=["created_at"], name="step_roots_by_time"),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("parent", None)), fields=["target", "number"], name="step_roots_by_target"
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("parent", None)), fields=["owner", "number"], name="step_roots_by_owner"
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("parent", None), ("error__isnull", False)),
                fields=["number"],
                name="step_roots_unsuccessful",
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("parent", None), ("session_id__isnull", False)),
                fields=["session_id", "number"],
                name="step_turns",
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=django.contrib.postgres.indexes.GinIndex(
                condition=models.Q(("labels__isnull", False)), fields=["labels"], name="step_labels"
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("retry_of__isnull", False)), fields=["retry_of"], name="step_retries"
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(condition=models.Q(("depth__gt", 0)), fields=["root", "number"], name="step_path"),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("parent__isnull", False)), fields=["parent", "key"], name="step_children"
            ),
        ),
        migrations.AddConstraint(
            model_name="record",
            constraint=models.UniqueConstraint(fields=("step", "generation", "key"), name="one_record_a_key"),
        ),
        migrations.AddConstraint(
            model_name="guardrailfailure",
            constraint=models.UniqueConstraint(fields=("step", "attempt"), name="one_violation_an_attempt"),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(condition=models.Q(("key__isnull", False)), fields=["key"], name="event_keys"),
        ),
    ]
