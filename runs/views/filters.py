"""Read the Runs page's filters from its address."""

import re
from datetime import UTC, datetime
from uuid import UUID

from django.db.models import QuerySet
from django.http import QueryDict
from django.utils.dateparse import parse_datetime
from django.utils.http import urlencode

from atfgraph.durations import as_span, read_duration
from atfgraph.errors import APIError
from atfgraph.wire.steps import RunFilter
from nodes.models import database_time
from policies.principal import Principal
from runs.models import Step
from runs.queries import matching_runs
from runs.views.parameters import checked

NAMES = ("status", "target", "node", "session", "caller", "label", "guardrail", "since", "until", "id")
PERIODS = {
    "15m": "Last 15 minutes",
    "1h": "Last hour",
    "24h": "Last 24 hours",
    "7d": "Last 7 days",
    "30d": "Last 30 days",
}
_MOST_WITH_A_PREFIX = 1000


class Filters:
    def __init__(self, query: QueryDict) -> None:
        self.given = {name: value for name in NAMES if (value := query.get(name, "").strip())}
        self.query = urlencode(self.given)

    def runs(self, principal: Principal) -> QuerySet[Step]:
        given = self.given
        fields = {name: given.get(name) for name in ("status", "target", "node", "guardrail")}
        times = {name: _time(given[name]) for name in ("since", "until") if name in given}
        others = {"session_id": given.get("session"), "owner": given.get("caller")}
        labels = {"label": [given["label"]] if "label" in given else []}
        runs = matching_runs(principal, checked(RunFilter, fields | times | others | labels))
        return runs.filter(id__in=_roots_holding(given["id"])) if "id" in given else runs


def _time(text: str) -> datetime:
    if (seconds := read_duration(text)) is not None:
        return database_time() - as_span(seconds)
    try:
        if moment := parse_datetime(text):
            return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    except ValueError:
        pass
    raise APIError(f'"{text}" is not a time. Use one such as 2h, 7d or 2027-03-12T09:30.')


def _roots_holding(prefix: str) -> list[UUID]:
    """The start of the id of any step finds its run."""
    digits = prefix.replace("-", "")
    if not re.fullmatch(r"[0-9a-fA-F]{1,32}", digits):
        raise APIError(f'"{prefix}" is not an id, or the start of one.')
    steps = Step.objects.filter(id__range=(UUID(digits.ljust(32, "0")), UUID(digits.ljust(32, "f"))))
    return list(set(steps.order_by("-id").values_list("root_id", flat=True)[:_MOST_WITH_A_PREFIX]))
