"""Know our own users from another project's, count refusals, and hold policies and keys to stricter checks."""

import json
from typing import Any

import django.contrib.postgres.fields
import django.core.validators
import django.db.models.deletion
from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import migrations, models
from django.db.migrations.recorder import MigrationRecorder

import policies.models.key
import policies.models.policy
from policies.keywords import about_fields, lists_fields

OUR_APPS = ["admin", "auth", "contenttypes", "sessions", "nodes", "policies", "runs"]


def is_shared(apps: Any, schema_editor: Any) -> bool:
    applied = MigrationRecorder(schema_editor.connection).migration_qs
    theirs, ours = (applied.get(app=app, name="0001_initial").applied for app in ("auth", "policies"))
    return bool(
        applied.exclude(app__in=OUR_APPS).exists()
        or apps.get_model("contenttypes", "ContentType").objects.exclude(app_label__in=OUR_APPS).exists()
        # Not all who joined before `ours`: a restore applies the migrations anew, after every user had joined.
        or apps.get_model("auth", "User").objects.filter(date_joined__range=(theirs, ours)).exists()
    )


def open_accounts(apps: Any, schema_editor: Any) -> None:
    """In a shared database, only for those whom a sign-in link made, or whom our admin added or changed."""
    users, account = apps.get_model("auth", "User").objects.all(), apps.get_model("policies", "Account")
    if users.exists() and is_shared(apps, schema_editor):
        entries = apps.get_model("policies", "AuditEntry").objects.filter(action__in=["user.added", "user.changed"])
        users = users.filter(
            models.Q(username__regex=r"^key:\d+$", password="!") | models.Q(username__in=entries.values("subject"))
        )
    account.objects.bulk_create(account(user_id=pk) for pk in users.values_list("pk", flat=True))


def repair_conditions(apps: Any, schema_editor: Any) -> None:
    """Fields with no `properties` around them made a condition that every input fitted."""
    for policy in apps.get_model("policies", "AccessPolicy").objects.all():
        if not (policy.input_schema.strip() and lists_fields(fields := json.loads(policy.input_schema))):
            continue
        before, policy.input_schema = policy.input_schema, json.dumps(about_fields(fields), ensure_ascii=False)
        try:
            policies.models.policy.valid_condition(policy.input_schema)
        except ValidationError:
            continue  # What was meant is not clear, so it is left for its owner, who is warned.
        policy.save()
        detail = f"input_schema: {before} → {policy.input_schema}"
        apps.get_model("policies", "AuditEntry").objects.create(
            actor="upgrade", action="policy.changed", subject=policy.name, detail=detail
        )
        # Servers that have yet to be upgraded then read it too.
        apps.get_model("policies", "Revision").objects.filter(topic="policies").update(number=models.F("number") + 1)


class Migration(migrations.Migration):
    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        ("contenttypes", "0002_remove_content_type_name"),
        ("policies", "0002_default_policy_and_roles"),
    ]

    operations = [
        migrations.CreateModel(
            name="Account",
            fields=[
                (
                    "user",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        serialize=False,
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="auditentry",
            name="count",
            field=models.BigIntegerField(
                db_default=1, help_text="Like refusals in one minute share an entry.", verbose_name="times"
            ),
        ),
        migrations.AddField(
            model_name="auditentry",
            name="group_key",
            field=models.UUIDField(editable=False, null=True, unique=True),
        ),
        migrations.AlterField(
            model_name="accesspolicy",
            name="caller",
            field=models.CharField(
                default="*",
                help_text="Such as key:shop, node:*",
                max_length=255,
                validators=[policies.models.policy.valid_callers],
            ),
        ),
        migrations.AlterField(
            model_name="accesspolicy",
            name="input_schema",
            field=models.TextField(
                blank=True,
                help_text='A JSON Schema. The rule then covers only inputs that fit it. Such as {"properties": {"amount": {"maximum": 100}}, "required": ["amount"]}',
                validators=[policies.models.policy.valid_condition],
            ),
        ),
        migrations.AlterField(
            model_name="accesspolicy",
            name="target",
            field=models.CharField(
                default="*",
                help_text="Such as fares.*, trip.plan",
                max_length=255,
                validators=[policies.models.policy.valid_targets],
            ),
        ),
        migrations.AlterField(
            model_name="apikey",
            name="expires_at",
            field=models.DateTimeField(blank=True, null=True, validators=[policies.models.key.valid_expiry]),
        ),
        migrations.AlterField(
            model_name="apikey",
            name="nodes",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.CharField(max_length=100),
                blank=True,
                default=list,
                size=None,
                validators=[policies.models.key.valid_labels],
            ),
        ),
        migrations.AlterField(
            model_name="ratepolicy",
            name="burst",
            field=models.IntegerField(
                blank=True,
                help_text="How many may come at once; else the rate.",
                null=True,
                validators=[
                    django.core.validators.MinValueValidator(1, "It must be from 1 to 1,000,000,000."),
                    django.core.validators.MaxValueValidator(1000000000, "It must be from 1 to 1,000,000,000."),
                ],
            ),
        ),
        migrations.AlterField(
            model_name="ratepolicy",
            name="caller",
            field=models.CharField(
                default="*",
                help_text="Such as key:shop, node:*",
                max_length=255,
                validators=[policies.models.policy.valid_callers],
            ),
        ),
        migrations.AlterField(
            model_name="ratepolicy",
            name="per",
            field=models.FloatField(
                default=1,
                help_text="The period, in seconds.",
                validators=[
                    django.core.validators.MinValueValidator(0.001, "It must be from 0.001 to 100,000,000."),
                    django.core.validators.MaxValueValidator(100000000, "It must be from 0.001 to 100,000,000."),
                ],
            ),
        ),
        migrations.AlterField(
            model_name="ratepolicy",
            name="rate",
            field=models.FloatField(
                help_text="Calls in each period.",
                validators=[
                    django.core.validators.MinValueValidator(0.001, "It must be from 0.001 to 1,000,000,000."),
                    django.core.validators.MaxValueValidator(1000000000, "It must be from 0.001 to 1,000,000,000."),
                ],
            ),
        ),
        migrations.AlterField(
            model_name="ratepolicy",
            name="target",
            field=models.CharField(
                default="*",
                help_text="Such as fares.*, trip.plan",
                max_length=255,
                validators=[policies.models.policy.valid_targets],
            ),
        ),
        migrations.RunPython(open_accounts, migrations.RunPython.noop),
        migrations.RunPython(repair_conditions, migrations.RunPython.noop),
    ]
