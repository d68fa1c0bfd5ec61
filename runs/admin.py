"""Search steps, attempts and guardrail failures, which nobody may change."""

from typing import Any, get_args
from uuid import UUID

from django.contrib import admin
from django.db.models import Q
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html

from atfgraph.wire.steps import RunFilter, Status
from atfgraph.wording import duration, first_line
from policies.admin.base import BY_TIME, MOST_LISTED, History, filter_by
from runs.engine.reading import decode_error
from runs.models import GuardrailFailure, ListedAttempt, Step
from runs.queries import IdAmong, filtered_runs
from runs.templatetags.console import state

_RECENT = 20_000


class Reach(admin.SimpleListFilter):
    """`StepHistory` applies it, once it knows whether there is a search."""

    title = parameter_name = "reach"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("all", "All history (slower)")]

    def choices(self, changelist: Any) -> Any:
        default, *others = super().choices(changelist)
        return [{**default, "display": "Recent"}, *others]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset


class StepHistory(History):
    """An index for each search would slow every commit, so one that has none reads only recent rows unless asked."""

    id_field = "step_id"
    recent_rows = f"the newest {_RECENT:,} rows"

    def get_list_filter(self, request: HttpRequest) -> Any:
        return [*self.list_filter, Reach]

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        try:
            return queryset.filter(self.with_id(UUID(search_term.strip()))), False
        except ValueError:
            found, _ = super().get_search_results(request, queryset, search_term)
        if found.query.where and "reach" not in request.GET:
            key = str((self.ordering or ())[0]).removeprefix("-")
            for oldest in self.model.objects.order_by(f"-{key}").values_list(key, flat=True)[_RECENT : _RECENT + 1]:
                request.searched = self.recent_rows  # type: ignore[attr-defined]
                return self.within_reach(request, found, Q(**{f"{key}__gt": oldest})), False
        return found, False

    def within_reach(self, request: HttpRequest, found: Any, is_recent: Q) -> Any:
        return found.filter(is_recent)

    def with_id(self, wanted: UUID) -> Q:
        return Q(step_id=wanted)

    @admin.display(description="In the Console")
    def link(self, row: Any) -> str:
        step_id = getattr(row, self.id_field)
        return format_html('<a href="{}?step={}">{}</a>', reverse("runs:run", args=[step_id]), step_id, step_id)

    @admin.display(description="Error")
    def problem(self, row: Any) -> str:
        error = row.error and decode_error(row.error)
        return f"{error.code}: {first_line(error.message)}" if error else ""

    def took(self, row: Any) -> str:
        return duration(row.started_at, row.finished_at) if row.started_at else ""


@admin.register(Step)
class StepAdmin(StepHistory):
    id_field = "id"
    recent_rows = f"the newest {_RECENT:,} steps, and the first step of every run"
    list_display = ["target", "status", "created_at", "took", "caller", "problem", "link"]
    list_filter = [filter_by("state", get_args(Status))]
    search_fields = ["target__exact", "caller__exact"]
    search_help_text = "The id of a step or a run, a whole target, or a caller."
    ordering = ["-id"]  # Ids begin with the time.
    fields = [
        "target",
        "status",
        "problem",
        "link",
        "caller",
        "created_at",
        "took",
        "version",
        "owner",
        "session_id",
        "labels",
        "priority",
        "attempt",
        "max_attempts",
    ]

    def with_id(self, wanted: UUID) -> Q:
        return Q(id=wanted) | Q(root_id=wanted, depth__gt=0)

    def within_reach(self, request: HttpRequest, found: Any, is_recent: Q) -> Any:
        """The roots have indexes, as the Runs page filters them."""
        text = request.GET.get("q", "").strip()
        wanted: dict[str, Any] = {"status": request.GET.get("state"), "owner" if ":" in text else "target": text}
        roots = filtered_runs(RunFilter(**{name: value for name, value in wanted.items() if value}))
        recent, older = (each.values("id")[:MOST_LISTED] for each in (found.filter(is_recent), roots))
        return found.filter(IdAmong(recent.union(older, all=True)))

    @admin.display(description="state")
    def status(self, step: Step) -> str:
        return state(step.state)


@admin.register(ListedAttempt)
class AttemptAdmin(StepHistory):
    list_display = ["link", "number", "outcome", "started_at", "took", "problem", "worker_id"]
    list_display_links = None
    list_filter = [filter_by("outcome", ("completed", "failed", "cancelled", "timed_out", "lease_lost", "handed_back"))]
    search_fields = ["outcome__exact"]
    search_help_text = "The id of a step."
    ordering = ["-step_id", "-number"]


@admin.register(GuardrailFailure)
class GuardrailFailureAdmin(StepHistory):
    list_display = ["at", "rule", "phase", "reason", "attempt", "link"]
    list_display_links = None
    list_filter = [filter_by("phase", ("input", "output")), BY_TIME]
    search_fields = ["rule", "reason"]
    search_help_text = "A rule, words of the reason, or the id of a step or a run."
    ordering = ["-id"]

    def with_id(self, wanted: UUID) -> Q:
        return Q(step_id=wanted) | Q(root_id=wanted)
