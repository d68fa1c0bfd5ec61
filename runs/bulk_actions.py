"""Keep the record of a bulk action: its set of runs, and what has become of each."""

from collections import Counter
from datetime import timedelta
from typing import Any

import msgspec
from django.core.exceptions import EmptyResultSet
from django.db import connection, transaction
from django.db.models import Exists, OuterRef, Q, QuerySet, Value

from atfgraph.errors import NotFound
from atfgraph.wire import bulk as wire
from atfgraph.wire.ids import new_id
from nodes.models import database_time
from nodes.registration import NOW
from policies.models import AuditEntry
from policies.principal import Principal
from runs.models import BulkAction, BulkRun, Step
from runs.queries import matching_runs, unfinished_ids
from runs.retries import SuccessorOf, without_jit

_TO_CONFIRM, _KEPT = timedelta(hours=1), timedelta(days=1)
ATTENDED_SECONDS = 5.0  # How long the sweep leaves an action to the server that last worked on it.


def shown(bulk: BulkAction) -> wire.BulkAction:
    fields = {name: getattr(bulk, name) for name in wire.BulkAction.__struct_fields__}
    return msgspec.convert(fields | {"id": str(bulk.id)}, wire.BulkAction)


def _candidates(principal: Principal, request: wire.CountBulk) -> QuerySet[Step]:
    runs = matching_runs(principal, request.filter).order_by()
    if request.run_ids is not None:
        runs = runs.filter(id__in=request.run_ids)
    if request.action == "cancel":
        return runs.filter(id__in=unfinished_ids())
    unsuccessful = Q(finished_at__isnull=False, error__isnull=False)
    if request.run_ids is None and request.filter.status != "completed":
        return runs.filter(unsuccessful)
    # A completed run has nothing to do again but the failures that it put up with.
    failures = Step.objects.filter(
        root_id=OuterRef("id"), depth__gt=0, state__in=("failed", "timed_out"), kind=None, superseded=False
    )
    return runs.filter(unsuccessful | Q(Exists(failures), state="completed"))


def _scope(request: wire.CountBulk) -> str:
    conditions = request.filter.in_words()
    runs = "all runs" if request.run_ids is None else f"a selection of {len(set(request.run_ids)):,}"
    return f"{runs} with {conditions}" if conditions else runs


@transaction.atomic
def count(principal: Principal, request: wire.CountBulk) -> wire.BulkAction:
    now, runs = database_time(), _candidates(principal, request)
    bulk = BulkAction(new_id(), request.action, principal.caller, _scope(request), request.failed_descendants)
    bulk.created_at, bulk.due_at = now, now + _TO_CONFIRM
    is_free = Q(successor__isnull=True) if request.action == "retry" else Value(True)
    judged = runs.alias(successor=SuccessorOf()).annotate(is_free=is_free).values_list("id", "number", "is_free")
    bulk.total, bulk.already_retried = _store(bulk, judged)
    bulk.save(force_insert=True)
    return shown(bulk)


def _store(bulk: BulkAction, judged: QuerySet[Any, Any]) -> tuple[int, int]:
    """One statement, so that what is counted is what is kept."""
    try:
        query, parameters = judged.query.sql_with_params()
    except EmptyResultSet:
        return 0, 0
    with without_jit(), connection.cursor() as cursor:
        cursor.execute(
            f"""
            WITH judged (id, number, is_free) AS MATERIALIZED ({query}), stored AS (
                INSERT INTO runs_bulkrun (bulk_id, number, run_id) SELECT %s, number, id FROM judged WHERE is_free
            )
            SELECT count(*) FILTER (WHERE is_free), count(*) FILTER (WHERE NOT is_free) FROM judged
            """,
            [*parameters, bulk.id],
        )
        total, left_out = cursor.fetchone()
        return total, left_out


def visible(principal: Principal) -> QuerySet[BulkAction]:
    return BulkAction.objects.filter(**{} if principal.sees_all_runs else {"caller": principal.caller})


def find(among: QuerySet[BulkAction], bulk_id: str) -> BulkAction:
    if bulk := among.filter(id=bulk_id).first():
        return bulk
    raise NotFound(
        f"There is no bulk action {bulk_id} for this key. One that is not started lasts an hour: count again."
    )


@transaction.atomic
def start(principal: Principal, bulk_id: str) -> tuple[wire.BulkAction, bool]:
    """Also returns whether it started here. Only whoever counted may, as it runs with their rights."""
    bulk = find(BulkAction.objects.filter(caller=principal.caller).select_for_update(), bulk_id)
    if is_new := bulk.state == "counted":
        bulk.state, bulk.due_at = "running", NOW + timedelta(seconds=ATTENDED_SECONDS)
        bulk.save()
    return shown(bulk), is_new


@transaction.atomic
def stop(among: QuerySet[BulkAction], bulk_id: str, why: str) -> wire.BulkAction:
    bulk = find(among.select_for_update(), bulk_id)
    if bulk.state == "counted":
        bulk.state, bulk.is_reported, bulk.due_at = "stopped", True, NOW
    elif bulk.state == "running":
        bulk.state, bulk.holdup, bulk.due_at = "stopped", why, NOW + _KEPT
        _audit(bulk)
    bulk.save()
    return shown(bulk)


@transaction.atomic
def note_outcomes(bulk_id: str, runs: list[BulkRun], holdup: str | None, due_in: float) -> bool:
    """Returns whether there is more to do. Two servers may have dealt with one run, and then it counts once."""
    bulk = find(BulkAction.objects.select_for_update(), bulk_id)
    to_do = bulk.runs.filter(outcome=None)
    unnoted = set(to_do.filter(number__in=[run.number for run in runs]).values_list("number", flat=True))
    runs = [run for run in runs if run.outcome and run.number in unnoted]
    BulkRun.objects.bulk_update(runs, ["outcome", "retry_id", "reason"])
    for outcome, number in Counter(str(run.outcome) for run in runs).items():
        setattr(bulk, outcome, getattr(bulk, outcome) + number)
    bulk.first_refusal = bulk.first_refusal or next((run.reason for run in runs if run.outcome == "refused"), None)
    if bulk.state == "running" and to_do.exists():
        bulk.holdup, bulk.due_at = holdup, NOW + timedelta(seconds=due_in)
    elif bulk.state == "running":
        bulk.state, bulk.holdup, bulk.due_at = "finished", None, NOW + _KEPT
        _audit(bulk)
    elif runs:  # These were under way as it was stopped.
        _audit(bulk)
    bulk.save()
    return bulk.state == "running"


def _audit(bulk: BulkAction) -> None:
    action = "runs.cancelled" if bulk.action == "cancel" else "runs.retried"
    AuditEntry.write(bulk.caller, action, bulk.scope, shown(bulk).progress)


@transaction.atomic
def due() -> list[str]:
    """Return the running actions that nobody attends to, and drop the others whose time is up."""
    overdue = BulkAction.objects.filter(due_at__lte=NOW).select_for_update(skip_locked=True).order_by("due_at")
    found = list(overdue[:20])
    for bulk in found:
        if bulk.state != "running":
            bulk.delete()
    return [str(bulk.id) for bulk in found if bulk.state == "running"]
