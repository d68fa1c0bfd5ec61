"""Add what is new to the running totals. They are in the database, so every server reports the same ones."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import msgspec
from django.db import connection, transaction

from runs.engine.statement import read_sql
from runs.metrics.catalogue import COUNTERS, DURATION_BOUNDS, GAUGES
from runs.models import Tally

Series = tuple[str, ...]  # A metric's name, then the values of its labels.

MOST_VALUES = 200  # Of each label whose values users choose. Later ones are counted together.
OTHER = "(other)"
# After this long without a scrape, only the newest steps are caught up on: the rest could be months of them.
_LAPSE_SECONDS, _CATCH_UP_STEPS = 900, 50_000
_IDLE_SECONDS = 7 * 86_400
_ALWAYS_SHOWN = ("live_workers", "queue_depth", "oldest_queued_age_seconds", "retries", "lost_leases")
_STATEMENT = read_sql(Path(__file__).with_name("tally.sql"))


class _State(msgspec.Struct):
    at: float = 0
    last_number: int = 0
    open_steps: str = "{}"  # These two stay array literals, as only PostgreSQL reads them.
    open_runs: str = "{}"
    seen_at: dict[str, dict[str, float]] = {}  # The values of each label, and when each was last in use.
    totals: list[tuple[Series, float, float]] = []  # Each with the part of it that is from unfinished work.


class _Adder:
    def __init__(self, state: _State) -> None:
        self._state = state

    def advance(self, live_workers: Mapping[str, int]) -> dict[Series, float]:
        values: defaultdict[Series, float] = defaultdict(float)
        gained: defaultdict[Series, float] = defaultdict(float)
        unsettled: defaultdict[Series, float] = defaultdict(float)
        figures = self._read_figures()
        figures += [("live_workers", [target], count, False) for target, count in live_workers.items() if count]
        self._forget_idle()
        for name, labels, value, is_settled in figures:
            series = self._bounded(name, *labels)
            if name == "oldest_queued_age_seconds":
                values[series] = max(values[series], value)
            elif name in GAUGES:
                values[series] += value
            else:
                gained[series] += value
                unsettled[series] += 0 if is_settled else value
        totals = gained.copy()
        for series, total, seen_before in self._state.totals:
            # A run that was erased between two tallies must not take a counter down.
            totals[series] = total + max(0, gained[series] - seen_before)
        self._state.totals = [(series, total, unsettled[series]) for series, total in totals.items()]
        # An idle target reads 0, where a missing series would silence an alert on it.
        zeros = {(name, target): 0.0 for target in self._seen_at("queue_depth") for name in _ALWAYS_SHOWN}
        return zeros | values | totals

    def _seen_at(self, name: str) -> dict[str, float]:
        """Only a metric's first label has values that users choose."""
        return self._state.seen_at.setdefault(COUNTERS[name].labels[0] if name in COUNTERS else "target", {})

    def _bounded(self, name: str, first: str, *others: str) -> Series:
        seen_at = self._seen_at(name)
        if first not in seen_at and len(seen_at) >= MOST_VALUES:
            return (name, OTHER, *others)
        seen_at[first] = self._state.at
        return (name, first, *others)

    def _forget_idle(self) -> None:
        """Or targets that are long gone would keep today's among the others for good."""
        state = self._state
        state.seen_at = {
            label: {value: at for value, at in values.items() if state.at - at < _IDLE_SECONDS}
            for label, values in state.seen_at.items()
        }
        state.totals = [each for each in state.totals if each[0][1] == OTHER or each[0][1] in self._seen_at(each[0][0])]

    def _read_figures(self) -> list[tuple[str, list[str], float, bool]]:
        state = self._state
        with connection.cursor() as cursor:
            # The planner's guesses are far too high here, and would have it compile the query or scan all history.
            cursor.execute("SET LOCAL jit = off; SET LOCAL enable_seqscan = off; SET LOCAL work_mem = '64MB'")
            cursor.execute("SELECT date_part('epoch', atf_now()), last_value FROM runs_step_number")
            now, newest = cursor.fetchone()
            if now - state.at > _LAPSE_SECONDS:
                state.last_number = max(state.last_number, newest - _CATCH_UP_STEPS)
            cursor.execute(
                _STATEMENT,
                {
                    "after": state.last_number,
                    "open_steps": state.open_steps,
                    "open_runs": state.open_runs,
                    # Negated, because a bucket of Prometheus includes its upper bound and one of PostgreSQL its lower.
                    "negated_bounds": [-float(bound) for bound in reversed(DURATION_BOUNDS)],
                },
            )
            state.at = now
            state.last_number, state.open_steps, state.open_runs, figures = cursor.fetchone()
        return msgspec.json.decode(figures, type=list[tuple[str, list[str], float, bool]])


def take_tally(live_workers: Mapping[str, int]) -> dict[Series, float]:
    with transaction.atomic():
        row, _ = Tally.objects.select_for_update().get_or_create(pk=1, defaults={"state": b"{}"})
        state = msgspec.json.decode(row.state, type=_State)
        values = _Adder(state).advance(live_workers)
        row.state = msgspec.json.encode(state)
        row.save()
    return values
