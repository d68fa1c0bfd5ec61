"""Edit schedules."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest

from nodes.models import Schedule
from policies.admin.audited import Audited
from policies.models.audit import Facts
from policies.models.key import digest_of

_DEFINITION = ["name", "target", "input", "cron", "timezone"]
_RECORD = ["declared_by", "next_at", "last_outcome"]


@admin.register(Schedule)
class ScheduleAdmin(Audited):
    noun = "schedule"
    list_display = ["name", "target", "cron", "timezone", "enabled", "next_at", "last_outcome"]
    list_filter = ["enabled"]
    search_fields = ["name", "target"]
    ordering = ["name"]

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return [*_DEFINITION, "enabled", *(_RECORD if obj else [])]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        """What a node's code declares would be put back by its next worker."""
        return _DEFINITION + _RECORD if obj and obj.declared_by else _RECORD

    def facts(self, row: Any) -> Facts:
        """The input is a payload, so the log shows only that it changed."""
        facts = {name: getattr(row, name) for name in (*_DEFINITION, "enabled")}
        return facts | {"input": f"digest {digest_of(row.input)[:8]}"}
