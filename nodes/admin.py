"""Edit schedules."""

from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest

from atfgraph.wire.marks import RETYPE, is_masked
from nodes.models import Schedule
from nodes.registry import Registry
from policies.admin.audited import Audited
from policies.models.audit import Facts
from policies.models.key import digest_of

_DEFINITION = ["name", "target", "input", "cron", "timezone"]
_RECORD = ["declared_by", "next_at", "last_outcome"]


def _input_as_shown(schedule: Schedule) -> str:
    registry = Registry()
    registry.reload()
    shown = bytes(registry.secrets(schedule.target).input.shown(schedule.input.encode()))
    return shown.decode() if is_masked(shown) else schedule.input


class ScheduleForm(forms.ModelForm):  # type: ignore[type-arg]
    """It is given a schedule whose secrets are masked."""

    def clean(self) -> dict[str, Any] | None:
        if self.instance.pk and "input" not in self.changed_data:
            stored = Schedule.objects.get(pk=self.instance.pk).input
            if "target" in self.changed_data and stored != self.instance.input:  # Another target might show them.
                self.add_error("input", RETYPE)
            else:
                self.instance.input = self.cleaned_data["input"] = stored
        elif is_masked(self.cleaned_data.get("input", "").encode()):
            self.add_error("input", RETYPE)
        return super().clean()


@admin.register(Schedule)
class ScheduleAdmin(Audited):
    form = ScheduleForm
    noun = "schedule"
    list_display = ["name", "target", "cron", "timezone", "enabled", "next_at", "last_outcome"]
    list_filter = ["enabled"]
    search_fields = ["name", "target"]
    ordering = ["name"]

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        if schedule := super().get_object(request, object_id, from_field):
            schedule.input = _input_as_shown(schedule)
        return schedule

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return [*_DEFINITION, "enabled", *(_RECORD if obj else [])]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        """What a node's code declares would be put back by its next worker."""
        return _DEFINITION + _RECORD if obj and obj.declared_by else _RECORD

    def facts(self, row: Any) -> Facts:
        """The input is a payload, so the log shows only that it changed."""
        facts = {name: getattr(row, name) for name in (*_DEFINITION, "enabled")}
        return facts | {"input": f"digest {digest_of(row.input)[:8]}"}
