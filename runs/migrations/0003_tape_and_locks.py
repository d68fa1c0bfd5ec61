"""Steps get a tape, which is format 2, and a concurrency limit of 1 becomes a lock."""

from django.db import migrations, models

CONVERT = """
-- A step that has never started has stored nothing.
UPDATE runs_step SET format = 2 WHERE id IN (SELECT step_id FROM runs_queueentry) AND attempt = 0;

UPDATE runs_step SET exclusive = true
WHERE id IN (SELECT step_id FROM runs_queueentry UNION ALL SELECT step_id FROM runs_lease) AND slot_limit = 1;

-- Format 1 told these from the values of `once` by their keys.
UPDATE runs_record
SET kind = CASE WHEN starts_with(key, 'undone:') THEN 'undone' ELSE 'addition' END,
    item = CASE WHEN NOT starts_with(key, 'undone:') THEN split_part(key, '@', 2) END
WHERE kind = 'once' AND (starts_with(key, 'undone:') OR strpos(key, '@') > 0);
"""


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0002_clock_and_storage"),
    ]

    operations = [
        migrations.AddField(
            model_name="lease",
            name="warm",
            field=models.BooleanField(
                db_default=False, help_text="It is in a durable wait, or the steps below it are."
            ),
        ),
        migrations.AddField(
            model_name="queueentry",
            name="holds_slot",
            field=models.BooleanField(db_default=False, help_text="It has kept a lock from its last lease."),
        ),
        migrations.AddField(
            model_name="record",
            name="item",
            field=models.TextField(help_text="Of an addition to memory, what names the item.", null=True),
        ),
        migrations.AddField(
            model_name="step",
            name="exclusive",
            field=models.BooleanField(help_text="Its slot is a lock, which it keeps until it ends.", null=True),
        ),
        migrations.AddField(
            model_name="step",
            name="format",
            field=models.SmallIntegerField(db_default=1),  # For the rows that are there, without rewriting them.
        ),
        migrations.AlterField(
            model_name="step",
            name="format",
            field=models.SmallIntegerField(db_default=2, help_text="In which its handler's calls are stored."),
        ),
        migrations.AlterField(
            model_name="queueentry",
            name="lender",
            field=models.UUIDField(help_text="Whose slot it may use or, if it holds one, is using.", null=True),
        ),
        migrations.AlterField(
            model_name="step",
            name="generation",
            field=models.IntegerField(help_text="In format 1: its parent's, if replays must call it.", null=True),
        ),
        migrations.AddIndex(
            model_name="queueentry",
            index=models.Index(condition=models.Q(("holds_slot", True)), fields=["slot"], name="queue_holders"),
        ),
        migrations.RunSQL(CONVERT, "UPDATE runs_record SET kind = 'once' WHERE kind IN ('addition', 'undone')"),
    ]
