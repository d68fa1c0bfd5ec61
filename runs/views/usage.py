"""What model calls have used, by model, node and day."""

from collections import defaultdict
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_GET

from atfgraph.wording import dollars
from nodes.models import database_time
from runs.operations import Peer
from runs.queries import fetch
from runs.views.access import console_view
from runs.views.charts import chart
from runs.views.costly import shared
from runs.views.drawing import Context, page
from runs.views.parameters import number_in

_PERIODS = (7, 30, 90)
_MOST_ROWS = 100
_TOTALS = """
SELECT model, node, count(*), coalesce(sum(input_tokens), 0), coalesce(sum(output_tokens), 0),
    coalesce(sum(cost), 0), count(*) - count(cost), count(*) - count(input_tokens + output_tokens::bigint)
FROM runs_modelcall WHERE at >= %s AND at < %s GROUP BY model, node
"""


class Total:
    """Sums of what is known. `unpriced` counts the calls of unknown cost, and `unmetered` those of unknown tokens."""

    def __init__(self) -> None:
        self.calls = self.input_tokens = self.output_tokens = self.unpriced = self.unmetered = 0
        self.cost = 0.0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def in_and_out(self) -> list[int | None]:
        return [each or (None if self.unmetered else 0) for each in (self.input_tokens, self.output_tokens)]

    def add(
        self, calls: int, input_tokens: int, output_tokens: int, cost: float, unpriced: int, unmetered: int
    ) -> None:
        self.calls += calls
        self.input_tokens += input_tokens
        self.output_tokens += output_tokens
        self.cost += cost
        self.unpriced += unpriced
        self.unmetered += unmetered


def _totals_on(day: date) -> list[tuple[Any, ...]]:
    """A day at a time, which the index serves and which needs no sort by a computed date."""
    start = datetime.combine(day, time(), UTC)
    return fetch(_TOTALS, [start, start + timedelta(days=1)])


def _summary(days: int) -> Context:
    today = database_time().astimezone(UTC).date()
    by_day = {today - timedelta(days=ago): Total() for ago in reversed(range(days))}
    by_model, by_node, total = defaultdict[str, Total](Total), defaultdict[str, Total](Total), Total()
    for day, that_day in by_day.items():
        for model, node, *amounts in _totals_on(day):
            for each in (that_day, by_model[model], by_node[node], total):
                each.add(*amounts)

    def daily(title: str, name: str, words: Any, tone: str, unknown: int = 0, why: str = "") -> Any:
        dates, values = list(by_day), [getattr(each, name) for each in by_day.values()]
        figure, note = words(getattr(total, name)), f"and {unknown:,} {why}" if unknown else ""
        if unknown == total.calls:
            figure, note = "unknown", ""
        return chart(title, figure, note, tone, values, lambda at: f"{dates[at]}: {words(values[at])}")

    def largest(totals: dict[str, Total]) -> list[tuple[str, Total]]:
        return sorted(totals.items(), key=lambda item: (item[1].cost, item[1].tokens), reverse=True)[:_MOST_ROWS]

    return {
        "total": total,
        "charts": [
            daily("Cost", "cost", dollars, "accent", total.unpriced, "unpriced"),
            daily("Tokens", "tokens", "{:,}".format, "quiet", total.unmetered, "unmetered"),
            daily("Model calls", "calls", "{:,}".format, "quiet"),
        ],
        "tables": [
            ("Model", largest(by_model)),
            ("Node", largest(by_node)),
            ("Day (UTC)", [(str(day), each) for day, each in reversed(by_day.items()) if each.calls]),
        ],
    }


@require_GET
@console_view
async def usage(request: HttpRequest, peer: Peer) -> HttpResponse:
    days = next((each for each in _PERIODS if each == number_in(request.GET, "days")), _PERIODS[0])

    def context() -> Context:
        return shared(f"usage {days}", lambda: _summary(days)) | {"days": days, "periods": _PERIODS}

    return await page(request, "runs/usage.html", context)
