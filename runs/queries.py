"""Find runs."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from django.contrib.postgres.expressions import ArraySubquery
from django.db import connection
from django.db.models import F, Lookup, Q, QuerySet, Subquery

from atfgraph.wire.steps import TERMINAL, RunFilter
from policies.principal import Principal
from runs.models import GuardrailFailure, Lease, QueueEntry, Step

# Hops through the index from each target to the next, where DISTINCT would read every run.
_ROOT_TARGETS = """
WITH RECURSIVE found (target) AS (
    SELECT min(target) FROM runs_step WHERE parent_id IS NULL
    UNION ALL
    SELECT (SELECT min(target) FROM runs_step WHERE parent_id IS NULL AND target > found.target)
    FROM found WHERE target IS NOT NULL
)
SELECT target FROM found WHERE target IS NOT NULL
"""
_FEW_FAILURES = 8000
_MOST_WITH_A_PREFIX = 1000


class IdAmong(Lookup):
    """Looks each id up, where for `IN` the planner may read every step to join them."""

    def __init__(self, ids: QuerySet[Any, Any]) -> None:
        super().__init__(F("id"), ArraySubquery(ids))

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        (column, _), (ids, parameters) = compiler.compile(self.lhs), compiler.compile(self.rhs)
        return f"{column} = ANY ({ids})", parameters


def fetch(sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return list(cursor.fetchall())


def root_targets() -> list[str]:
    """Return every target that a stored run began with."""
    return [target for (target,) in fetch(_ROOT_TARGETS)]


def unfinished_ids() -> QuerySet[Any, Any]:
    """Return ids among which is that of every unfinished root, from the tables that do not grow with history."""
    return QueueEntry.objects.filter(depth=0).values("step_id").union(Lease.objects.values("step_id"), all=True)


def _storable(time: datetime) -> datetime:
    """JSON allows offsets that PostgreSQL does not, and times whose year in UTC Python does not."""
    try:
        return time.astimezone(UTC)
    except (OverflowError, ValueError):
        return (datetime.min if time.year == 1 else datetime.max).replace(tzinfo=UTC)


def _roots_holding(prefix: str) -> list[UUID]:
    """The start of the id of any step finds its run."""
    digits = prefix.replace("-", "")
    steps = Step.objects.filter(id__range=(UUID(digits.ljust(32, "0")), UUID(digits.ljust(32, "f"))))
    return list(set(steps.order_by("-id").values_list("root_id", flat=True)[:_MOST_WITH_A_PREFIX]))


def matching_runs(principal: Principal, wanted: RunFilter) -> QuerySet[Step]:
    """Return the matching roots that the principal may see, newest first."""
    runs = filtered_runs(wanted)
    return runs if principal.sees_all_runs else runs.filter(owner=principal.caller)


def filtered_runs(wanted: RunFilter) -> QuerySet[Step]:
    roots = Step.objects.filter(parent=None)
    exact = {"state": wanted.status, "target": wanted.target, "session_id": wanted.session_id, "owner": wanted.owner}
    runs = roots.filter(**{name: value for name, value in exact.items() if value is not None})
    if wanted.status in TERMINAL - {"completed"}:
        runs = runs.filter(error__isnull=False)
    elif wanted.status and wanted.status not in TERMINAL:
        runs = runs.filter(id__in=unfinished_ids())
    if wanted.node:
        # By name, not by prefix, which the index cannot find under most collations.
        runs = runs.filter(target__in=[each for each in root_targets() if each.startswith(f"{wanted.node}.")])
    for label in wanted.label:
        name, has_value, value = label.partition("=")
        runs = runs.filter(
            Q(labels__contains={name: value}) if has_value else Q(labels__has_key=name), labels__isnull=False
        )
    if wanted.guardrail:
        failures = GuardrailFailure.objects.filter(**{} if wanted.guardrail == "*" else {"rule": wanted.guardrail})
        # Where there are many, a walk from the newest run soon finds enough of them.
        is_many = failures[_FEW_FAILURES:].exists()
        runs = runs.filter(Q(id__in=failures.values("root_id")) if is_many else IdAmong(failures.values("root_id")))
    if wanted.id:
        runs = runs.filter(id__in=_roots_holding(wanted.id))
    if wanted.since:
        runs = runs.filter(
            number__gte=Subquery(
                roots.filter(created_at__gte=_storable(wanted.since))
                .order_by("created_at", "number")
                .values("number")[:1]
            )
        )
    if wanted.until:
        runs = runs.filter(
            number__lte=Subquery(
                roots.filter(created_at__lt=_storable(wanted.until))
                .order_by("-created_at", "-number")
                .values("number")[:1]
            )
        )
    return runs.order_by("-number")
