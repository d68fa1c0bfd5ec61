"""Read steps, paths, usage and lists of runs."""

from collections import defaultdict
from typing import Any
from uuid import UUID

from atfgraph.wire.steps import Attempt, GetPath, GetStep, ListRuns, Path, PathStep, Run, Runs, Step, StepRequest
from atfgraph.wire.usage import ModelUsage, Usage
from policies.orm import in_thread
from runs import models
from runs.engine.reading import decode_error
from runs.engine.service import Service
from runs.operations.peer import Peer
from runs.operations.visibility import Sight, sight_of, visible_step
from runs.queries import matching_runs


async def get_step(peer: Peer, request: GetStep) -> Step:
    sight = await sight_of(peer, request)
    step = await peer.service.watch.read(request.step_id, request.wait, sight.check)
    await sight.learn([step])
    return sight.shown(step, whole=request.whole)


async def get_path(peer: Peer, request: GetPath) -> Path:
    step, sight = await visible_step(peer, request)

    def find() -> list[str]:
        filters = {name: value for name, value in (("state", request.status), ("target", request.target)) if value}
        steps = models.Step.objects.filter(number__gt=request.cursor, **filters).values_list("id", flat=True)
        below = steps.filter(root_id=UUID(step.root_id), depth__gt=0, **{} if request.waits else {"kind": None})
        return [str(each) for each in (*steps.filter(id=step.root_id), *below.order_by("number")[: request.limit + 1])]

    step_ids = await in_thread(find)
    rows = await peer.service.steps.rows(step_ids[: request.limit])
    steps = await path_steps(peer.service, rows)
    await sight.learn(steps)
    items = [sight.shown(each) for each in steps]
    return Path(step.root_id, items, rows[-1].number if rows and len(step_ids) > request.limit else None)


async def path_steps(service: Service, rows: list[Any]) -> list[PathStep]:
    """`rows` are from `service.steps.rows`."""
    attempts: defaultdict[str, list[Attempt]] = defaultdict(list)
    for ended in await service.bulk.run("read_attempts", step_ids=[row.id for row in rows]):
        attempts[ended.step_id].append(Attempt(*ended[1:-1], ended.error and decode_error(ended.error)))  # type: ignore[call-arg]
    items = []
    for row in rows:
        history = attempts[row.id][: row.attempt]
        if row.worker_id or len(history) < row.attempt:  # It is running or parked, or was parked when it ended.
            outcome = row.state if row.finished_at else None
            history[row.attempt - 1 :] = [
                Attempt(row.attempt, row.worker_id, row.attempt_started_at, row.finished_at, outcome)
            ]
        facts = {"depth": row.depth, "kind": row.kind or "call", "join": row.join_name, "reused_from": row.reused_from}
        items.append(service.steps.shown(PathStep, row, attempts=history, **facts))
    return items


async def get_usage(peer: Peer, request: StepRequest) -> Usage:
    step, _ = await visible_step(peer, request)
    rows = await peer.service.bulk.run(
        "read_usage", step_id=step.id, root_id=step.root_id, is_root=step.parent_id is None
    )
    return Usage.of((row.model, ModelUsage(*row[1:])) for row in rows)


async def list_runs(peer: Peer, request: ListRuns) -> Runs:
    def find() -> list[str]:
        roots = matching_runs(peer.principal, request)
        if request.cursor is not None:
            roots = roots.filter(number__lt=request.cursor)
        return [str(each) for each in roots.values_list("id", flat=True)[: request.limit + 1]]

    step_ids = await in_thread(find)
    rows = await peer.service.steps.rows(step_ids[: request.limit])
    items = [Sight(peer).shown(run) for run in await runs_of(peer.service, rows)]
    return Runs(items, rows[-1].number if rows and len(step_ids) > request.limit else None)


async def runs_of(service: Service, rows: list[Any]) -> list[Run]:
    usage = {
        row.root_id: ModelUsage(*row[1:])
        for row in await service.bulk.run("read_run_usage", root_ids=[row.id for row in rows])
    }
    return [
        service.steps.shown(Run, row, step_count=row.step_count, usage=usage.get(row.id), retry_of=row.retry_of)
        for row in rows
    ]
