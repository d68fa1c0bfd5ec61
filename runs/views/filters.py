"""Read the Runs page's filters from its address."""

import re
from datetime import UTC, datetime

from django.http import QueryDict
from django.utils.dateparse import parse_datetime
from django.utils.http import urlencode

from atfgraph.durations import as_span, read_duration
from atfgraph.errors import APIError
from atfgraph.wire.steps import ID_PREFIX_PATTERN, RunFilter
from nodes.models import database_time
from runs.views.parameters import checked

NAMES = ("status", "target", "node", "session", "caller", "label", "guardrail", "since", "until", "id")
PERIODS = {
    "15m": "Last 15 minutes",
    "1h": "Last hour",
    "24h": "Last 24 hours",
    "7d": "Last 7 days",
    "30d": "Last 30 days",
}


class Filters:
    def __init__(self, query: QueryDict) -> None:
        values = {name: list(dict.fromkeys(filter(None, map(str.strip, query.getlist(name))))) for name in NAMES}
        self.given = {name: each[0] for name, each in values.items() if each}
        self.labels = values["label"]
        self.query = urlencode(values, doseq=True)
        self._repeated = [name for name, each in values.items() if len(each) > 1 and name != "label"]

    def wanted(self) -> RunFilter:
        given = self.given
        if self._repeated:
            raise APIError(f"The filter {self._repeated[0]} takes one value. Only label can be given more than once.")
        if "id" in given and not re.match(ID_PREFIX_PATTERN, given["id"]):
            raise APIError(f'"{given["id"]}" is not an id, or the start of one.')
        fields = {name: given.get(name) for name in ("status", "target", "node", "guardrail", "id")}
        times = {name: _time(given[name]) for name in ("since", "until") if name in given}
        others = {"session_id": given.get("session"), "owner": given.get("caller"), "label": self.labels}
        return checked(RunFilter, fields | times | others)


def _time(text: str) -> datetime:
    if (seconds := read_duration(text)) is not None:
        return database_time() - as_span(seconds)
    try:
        if moment := parse_datetime(text):
            return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    except ValueError:
        pass
    raise APIError(f'"{text}" is not a time. Use one such as 2h, 7d or 2027-03-12T09:30.')
