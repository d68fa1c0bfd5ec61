"""Bulk actions, the mark that an erased retry leaves, and the floor under the versions in a scope of memory."""

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0004_piles_and_recovery"),
    ]

    operations = [
        migrations.CreateModel(
            name="BulkAction",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("action", models.TextField()),
                ("caller", models.TextField(help_text="Whose rights each run is acted on with.")),
                ("scope", models.TextField()),
                ("failed_descendants", models.BooleanField()),
                ("state", models.TextField(default="counted")),
                ("total", models.IntegerField(default=0)),
                ("already_retried", models.IntegerField(default=0)),
                ("done", models.IntegerField(default=0)),
                ("skipped", models.IntegerField(default=0)),
                ("refused", models.IntegerField(default=0)),
                ("first_refusal", models.TextField(null=True)),
                ("holdup", models.TextField(null=True)),
                ("is_reported", models.BooleanField(default=False, help_text="Its caller has been told how it ended.")),
                ("created_at", models.DateTimeField()),
                (
                    "due_at",
                    models.DateTimeField(
                        db_index=True, help_text="When the sweep takes it over if it runs, or else drops it."
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ErasedRetry",
            fields=[
                ("retry_of", models.UUIDField(primary_key=True, serialize=False)),
            ],
            options={
                "verbose_name_plural": "erased retries",
            },
        ),
        migrations.CreateModel(
            name="MemoryFloor",
            fields=[
                ("scope", models.TextField(db_collation="C", primary_key=True, serialize=False)),
                ("version", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="BulkRun",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "bulk_id", "number", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("number", models.BigIntegerField(help_text="The run's.")),
                ("run_id", models.UUIDField()),
                ("outcome", models.TextField(null=True)),
                ("retry_id", models.UUIDField(null=True)),
                ("reason", models.TextField(null=True)),
                (
                    "bulk",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="runs",
                        to="runs.bulkaction",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("outcome", None)), fields=["bulk", "number"], name="bulk_runs_to_do"
                    )
                ],
            },
        ),
    ]
