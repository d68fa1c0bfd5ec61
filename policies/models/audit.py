"""The record of refusals, erasures, and changes to who may do what."""

import json
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from django.db import connection, models
from django.db.models.functions import Now

from atfgraph.wire.ids import derived_id

Facts = Mapping[str, Any]  # What there is to know of a key, a policy, a user or a schedule.

_COUNT_REFUSAL = """
    INSERT INTO policies_auditentry AS entry (group_key, actor, action, subject, detail, count)
    VALUES (%s, %s, %s, %s, %s, %s)
    ON CONFLICT (group_key) DO UPDATE SET count = entry.count + excluded.count
"""


class Refusal(NamedTuple):
    actor: str
    action: str
    subject: str
    detail: str


class AuditEntry(models.Model):
    """Never holds a key or a payload."""

    at = models.DateTimeField(db_default=Now())
    actor = models.TextField()
    action = models.TextField(help_text="Such as call.denied, key.created or policy.removed.")
    subject = models.TextField()
    detail = models.TextField(blank=True)
    count = models.BigIntegerField("times", db_default=1, help_text="Like refusals in one minute share an entry.")
    group_key = models.UUIDField(null=True, unique=True, editable=False)

    class Meta:
        verbose_name_plural = "audit log"

    def __str__(self) -> str:
        return f"{self.actor} {self.action} {self.subject}"

    @classmethod
    def write(cls, actor: str, action: str, subject: object, detail: str = "") -> None:
        cls.objects.create(actor=actor, action=action, subject=str(subject), detail=detail)

    @classmethod
    def write_facts(cls, actor: str, action: str, facts: Facts, before: Facts | None = None) -> None:
        """Given what they were `before`, only those that changed, with both values. No change makes no entry."""
        if before is None:
            told = [f"{name}: {_shown(value)}" for name, value in facts.items() if name != "name"]
        else:
            changed = [name for name in facts if facts[name] != before[name]]
            told = [f"{name}: {_shown(before[name])} → {_shown(facts[name])}" for name in changed]
        if told:
            cls.write(actor, action, facts["name"], "; ".join(told))

    @classmethod
    def count_refusals(cls, counts: Mapping[Refusal, int]) -> None:
        minute = str(int(time.time() // 60))
        with connection.cursor() as cursor:
            for refusal, count in counts.items():
                texts = [text.replace("\0", "") for text in refusal]  # PostgreSQL would refuse it, and the rest too.
                cursor.execute(_COUNT_REFUSAL, [derived_id(minute, *texts), *texts, count])


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None or value == "":
        return "none"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else str(value)
