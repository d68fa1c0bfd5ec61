"""Indexes that keep what one run piles up from slowing the others, and a mark on recovered steps in the queue."""

import django.contrib.postgres.indexes
import django.db.models.functions.comparison
from django.db import migrations, models

# The same settings as the other narrow tables have, and the waits that are open now.
LISTENERS = """
ALTER TABLE runs_listener
    ALTER step_id SET (n_distinct = -1), ALTER address SET (n_distinct = -1), ALTER root_id SET (n_distinct = -1),
    SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000, vacuum_truncate = off);

INSERT INTO runs_listener (step_id, address, root_id, name, position)
SELECT wait.step_id, address, wait.root_id, wait.name, wait.position
FROM runs_queueentry AS entry
JOIN runs_wait AS wait USING (step_id)
JOIN runs_step AS parent ON parent.id = wait.parent_id
CROSS JOIN unnest(ARRAY[wait.root_id, CASE WHEN parent.depth > 0 THEN parent.key END]) AS address
WHERE entry.hold = 'signal' AND wait.answer IS NULL AND address IS NOT NULL;
"""


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0003_tape_and_locks"),
    ]

    operations = [
        migrations.CreateModel(
            name="Listener",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "step_id", "address", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("step_id", models.UUIDField()),
                (
                    "address",
                    models.UUIDField(help_text="Its run's id or, below the root, the key of the step that waits."),
                ),
                ("root_id", models.UUIDField()),
                ("name", models.TextField()),
                ("position", models.BigIntegerField()),
            ],
        ),
        migrations.RemoveIndex(
            model_name="signal",
            name="signal_order",
        ),
        migrations.AddIndex(
            model_name="signal",
            index=models.Index(
                models.F("root_id"),
                models.F("name"),
                django.db.models.functions.comparison.Coalesce("taken_by", "step_key", "root_id"),
                models.F("id") + 0,
                name="signal_places",
            ),
        ),
        # In place, as building the index again would read every step.
        migrations.RunSQL(
            "ALTER INDEX step_labels SET (gin_pending_list_limit = 64)",
            "ALTER INDEX step_labels RESET (gin_pending_list_limit)",
            state_operations=[
                migrations.RemoveIndex(model_name="step", name="step_labels"),
                migrations.AddIndex(
                    model_name="step",
                    index=django.contrib.postgres.indexes.GinIndex(
                        condition=models.Q(("labels__isnull", False)),
                        fields=["labels"],
                        gin_pending_list_limit=64,
                        name="step_labels",
                    ),
                ),
            ],
        ),
        migrations.AddIndex(
            model_name="listener",
            index=models.Index(fields=["root_id", "name", "address", "position"], name="listener_order"),
        ),
        migrations.RemoveIndex(
            model_name="queueentry",
            name="queue_slots",
        ),
        migrations.AddField(
            model_name="queueentry",
            name="is_recovered",
            field=models.BooleanField(db_default=False, help_text="A worker has died while running it."),
        ),
        migrations.AddIndex(
            model_name="queueentry",
            index=models.Index(
                condition=models.Q(("hold", None), ("slot__isnull", False)),
                fields=["slot", "lane", "owner", "depth", "-priority", "position"],
                name="queue_slots",
            ),
        ),
        migrations.AddIndex(
            model_name="queueentry",
            index=models.Index(
                condition=models.Q(("is_behind", False), ("slot__isnull", False)), fields=["slot"], name="queue_fronts"
            ),
        ),
        migrations.AddIndex(
            model_name="queueentry",
            index=models.Index(condition=models.Q(("is_recovered", True)), fields=["hold"], name="queue_recovered"),
        ),
        migrations.AddIndex(
            model_name="record",
            index=models.Index(
                models.Func("step", function="uuid_send", output_field=models.BinaryField()),
                models.F("kind"),
                condition=models.Q(
                    ("kind", "tape"),
                    models.Q(("kind", "held_model"), models.Q(("generation", -1), _negated=True)),
                    _connector="OR",
                ),
                name="record_erasable",
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                django.db.models.functions.comparison.Coalesce("parent", "root"),
                condition=models.Q(("error__isnull", False), ("superseded", False)),
                name="step_children_to_redo",
            ),
        ),
        migrations.RunSQL([LISTENERS], migrations.RunSQL.noop),
    ]
