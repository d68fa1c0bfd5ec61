"""Say why a step has not ended, and what to do about it."""

import shlex
from typing import Any

from atfgraph.wire.steps import WaitingOn
from atfgraph.wording import first_line
from nodes.registry import Registry

_TIMED_HOLDS = {
    "backoff": "In backoff before its next attempt.",
    "delay": "Submitted with a delay, which has not passed.",
    "reused": "Taking the result that it had in an earlier run.",
}


def reason_for(row: Any, registry: Registry) -> WaitingOn:
    """`row` is from `read_steps.sql`."""
    if row.hold == "session":
        message = f'Waiting for its turn in the session "{row.session_id}".'
        return WaitingOn("session", message, row.held_by, advice="Let the turn ahead of it end, or cancel that.")
    if row.hold == "rate":
        advice = f"To see which: atfg policy check --caller {row.caller} --target {row.target}"
        return WaitingOn("rate", "Waiting its turn under a rate policy.", advice=advice)
    if row.hold == "apart":
        message = "Its workers keep dying. It waits to be tried apart from the steps that were lost with it."
        return WaitingOn("apart", message, advice="Look in the workers' logs for what ends them.")
    if row.hold in _TIMED_HOLDS:
        return WaitingOn(row.hold, _TIMED_HOLDS[row.hold], until=row.due_at)
    if row.hold is None and row.worker_id is None:
        return _in_queue(row, registry)
    worker = registry.workers.get(row.worker_id)
    if row.worker_id and worker is None:
        message = "Its worker has stopped renewing the lease. It runs again once that expires."
        return WaitingOn("lease", message, advice="See that a worker is running.")
    if row.wait_id:
        return _in_wait(row)
    if row.held_by or worker is None:
        return WaitingOn("children", "Waiting for its children.", row.held_by or [])
    if row.state == "waiting":
        return WaitingOn("permit", f"Waiting on {worker.name} for a permit, a limiter or a cached value.")
    return WaitingOn("running", f"Running on {worker.name}.")


def _in_queue(row: Any, registry: Registry) -> WaitingOn:
    target, version = row.target, row.version
    route = registry.find(target, version)
    if route and route.is_paused:
        return WaitingOn("paused", f"{target} is paused.", advice=f"atfg resume {target}")
    if not registry.live_workers(target, version):
        if route and route.lane in registry.woken_lanes:
            advice = "If this lasts, the server's log says why its pings fail."
            return WaitingOn("waking", f"The serverless host of {route.node} is being woken.", advice=advice)
        advice = f"Start one, or move its steps: atfg move {target.partition('.')[0]} --from {version} --to VERSION"
        return WaitingOn("no_worker", f"No worker is serving {target} at version {version}.", advice=advice)
    if row.needs_slot:
        message = f"Held by the concurrency limit of {row.slot_limit} on {target}."
        advice = f"Let one of the running steps of {target} end, or cancel it."
        return WaitingOn("concurrency", message, row.held_by or [], advice=advice)
    message = f"All workers that serve {target} {version} are busy."
    return WaitingOn("workers_busy", message, advice="Add a worker, or raise --capacity.")


def _in_wait(row: Any) -> WaitingOn:
    name = first_line(row.wait_name)
    if row.wait_kind == "approval":
        message, advice = f"Waiting for approval: {name}", f"atfg approvals approve {row.wait_id}"
    elif row.wait_kind == "signal":
        message, advice = f'Waiting for the signal "{name}".', f"atfg signal {row.root_id} {shlex.quote(name)}"
    else:
        message, advice = "Sleeping.", None
    return WaitingOn(row.wait_kind, message, [row.wait_id], row.deadline_at, advice)
