"""Tell which run stands for a piece of work that has been retried, so that the work is not done twice."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import TypedDict

from django.db import connection, transaction
from django.db.models import F, Func, JSONField

from runs.models import Step


class Successor(TypedDict):
    id: str | None  # None once it has been erased.
    state: str


class SuccessorOf(Func):
    """Of a root: the run that has taken over its work, or NULL if it is the one to retry.

    A run can have been retried more than once, so that is any relative, other than those which it builds on, that is
    newer, still going or completed.
    """

    output_field = JSONField()
    template = """(
        WITH RECURSIVE origins AS (
            SELECT id, retry_of, number, 0 AS height FROM runs_step AS own WHERE own.id = %(expressions)s
            UNION ALL
            SELECT earlier.*, height + 1 FROM origins,
                LATERAL (SELECT id, retry_of, number FROM runs_step WHERE id = origins.retry_of OFFSET 0) AS earlier
        ), family AS (
            (SELECT id, number, ''::text AS state FROM origins ORDER BY height DESC LIMIT 1)
            UNION ALL
            SELECT later.* FROM family,
                LATERAL (SELECT id, number, state FROM runs_step WHERE retry_of = family.id OFFSET 0) AS later
        )
        SELECT coalesce((
            SELECT jsonb_build_object('id', id, 'state', state) FROM family
            WHERE id NOT IN (SELECT id FROM origins)
                AND (number > asked.number OR state NOT IN ('failed', 'cancelled', 'timed_out'))
            ORDER BY state = 'completed' DESC, number DESC LIMIT 1
        ), (
            SELECT jsonb_build_object('id', NULL, 'state', 'erased') FROM runs_erasedretry WHERE retry_of = asked.id
        ))
        FROM origins AS asked WHERE height = 0
    )"""

    def __init__(self) -> None:
        super().__init__(F("id"))


@contextlib.contextmanager
def without_jit() -> Iterator[None]:
    """The planner overrates `SuccessorOf`, and would take longer to compile a query with it than to run it."""
    with transaction.atomic():
        with connection.cursor() as cursor:
            cursor.execute("SET LOCAL jit = off")
        yield


@without_jit()
def successors(run_ids: Iterable[str]) -> dict[str, Successor]:
    found = Step.objects.filter(id__in=list(run_ids)).annotate(successor=SuccessorOf()).values_list("id", "successor")
    return {str(run_id): successor for run_id, successor in found if successor}
