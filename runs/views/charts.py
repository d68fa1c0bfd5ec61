"""Small bar charts, and the three that sum up a list of runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db.models import QuerySet

from atfgraph.wording import duration
from nodes.models import database_time
from runs.models import Step
from runs.queries import fetch

_MOST_RUNS = 1000  # So that the cost does not grow with history.
_BARS = 40
_BAR_SECONDS = (1, 5, 15, 60, 300, 900, 3600, 21_600, 86_400, 604_800, 2_592_000)
# The row with no bucket is the total.
_BUCKETS = """
WITH recent (created_at, finished_at, state) AS MATERIALIZED ({runs}), bar AS MATERIALIZED (
    SELECT coalesce(min(seconds), %s) AS seconds FROM unnest(%s::int[]) AS seconds
    WHERE seconds * ({bars} - 1.0) >= (SELECT date_part('epoch', %s - min(created_at)) FROM recent)
)
SELECT floor(date_part('epoch', created_at) / seconds) AS bucket, min(seconds), count(*),
    count(*) FILTER (WHERE state IN ('failed', 'timed_out')),
    percentile_disc(0.95) WITHIN GROUP (ORDER BY finished_at - created_at)
FROM recent, bar GROUP BY ROLLUP (1) ORDER BY 1 NULLS FIRST
"""


@dataclass(frozen=True)
class Chart:
    """Drawn in a box that is `width` wide and 100 high."""

    title: str
    figure: str
    note: str
    tone: str
    width: int
    bars: list[tuple[int, float, float, str]]  # x, y, height and what to say of it.


def chart(title: str, figure: str, note: str, tone: str, values: Sequence[float], say: Callable[[int], str]) -> Chart:
    most = max(values, default=0)
    heights = {place: max(4.0, round(100 * value / most, 1)) for place, value in enumerate(values) if value}
    bars = [(place * 10 + 1, round(100 - height, 1), height, say(place)) for place, height in heights.items()]
    return Chart(title, figure, note, tone, len(values) * 10, bars)


def run_charts(runs: QuerySet[Step]) -> list[Chart]:
    try:
        sql, parameters = runs.values_list("created_at", "finished_at", "state")[:_MOST_RUNS].query.sql_with_params()
    except EmptyResultSet:
        return []
    now = database_time()
    total, *rows = fetch(_BUCKETS.format(runs=sql, bars=_BARS), [*parameters, _BAR_SECONDS[-1], [*_BAR_SECONDS], now])
    _, seconds, count, failed, slow = total
    if not count:
        return []
    first = int(now.timestamp() // seconds) - _BARS + 1
    found: dict[int, Any] = {int(row[0]) - first: row[2:] for row in rows}
    counts, failures, times = zip(*(found.get(place, (0, 0, None)) for place in range(_BARS)), strict=True)

    def length(span: timedelta | None) -> str:
        return "–" if span is None else duration(now, now + span).replace(".0 ", " ")  # noqa: RUF001

    bar = length(timedelta(seconds=seconds))
    counted = "run" if count == 1 else "latest runs" if count == _MOST_RUNS else "runs"
    scope = f"{counted} within {length(timedelta(seconds=seconds * _BARS))}"
    spans = [each.total_seconds() if each else 0 for each in times]
    return [
        chart("Throughput", f"{count:,}", scope, "accent", counts, lambda at: f"{counts[at]:,} in {bar}"),
        chart(
            "Failures",
            f"{failed:,}",
            f"({failed / count:.1%})",
            "bad",
            failures,
            lambda at: f"{failures[at]:,} in {bar}",
        ),
        chart("p95 duration", length(slow), "", "quiet", spans, lambda at: length(times[at])),
    ]
