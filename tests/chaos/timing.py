"""Judge when leases were lost and how soon their steps ran again, given the faults, oldest first."""

from typing import NamedTuple

SLACK_SECONDS = 1.0  # Beyond one lease.
_ENDINGS = ("kill_worker", "restart_worker")
_SWEEP = ("redis", "beat", "celery")

# A step under a concurrency limit must also wait for a slot, so it has only to be queued.
LOSSES = """
    SELECT DISTINCT split_part(worker.name, ':', 2)::int, extract(epoch FROM worker.started_at)::float8,
        extract(epoch FROM lost.finished_at)::float8, extract(epoch FROM coalesce(next.at, lost.finished_at))::float8
    FROM runs_attempt AS lost
    JOIN nodes_worker AS worker ON worker.id = lost.worker_id
    JOIN runs_step AS step ON step.id = lost.step_id
    LEFT JOIN runs_event AS next ON next.step_id = lost.step_id AND next.type = 'started'
        AND next.attempt = lost.number + 1 AND step.target <> 'chaos.limited'
    WHERE lost.outcome = 'lease_lost'
"""


class Loss(NamedTuple):
    """A lease that was taken from a worker, and when its step next started."""

    pid: int
    registered_at: float  # A long run uses process ids again.
    lost_at: float
    resumed_at: float

    def follows(self, fault):
        return fault.pid == self.pid and self.registered_at < fault.began_at < self.lost_at


class Resumption(NamedTuple):
    """From a worker's kill until all its steps had started again, in seconds."""

    in_all: float
    net: float  # Less what other faults account for.
    story: str


def resumptions(faults, losses, lease):
    for kill in (fault for fault in faults if fault.kind == "kill_worker"):
        if times := [(loss.lost_at, loss.resumed_at) for loss in losses if loss.follows(kill)]:
            queued_at, started_at = map(max, zip(*times, strict=True))
            others = [fault for fault in faults if fault is not kill]
            net = max(
                queued_at - _counted_from(kill, others, lease, _SWEEP),
                started_at - _counted_from(kill, others, lease, (*_SWEEP, "worker")),
            )
            yield Resumption(started_at - kill.began_at, net, _story(faults, kill.began_at, started_at))


def _counted_from(kill, others, lease, needed):
    """After an outage a worker gets a whole lease to renew. What is merely `needed` holds things up only while away."""
    since = kill.began_at
    for fault in others:
        if fault.began_at < since + lease + SLACK_SECONDS:  # One that came when it was already late is no excuse.
            is_its_twin = fault.pid and fault.victim == kill.victim
            if _hinders_renewals(fault, kill.victim) and not is_its_twin:
                since = max(since, fault.ended_at)
            elif fault.victim.startswith(needed):
                since = max(since, fault.ended_at - lease)
    return since


def needless_losses(faults, losses, lease, survivors):
    """A worker renews four times a lease, so one that could have done so for half of the last must still hold it."""
    endings = [fault for fault in faults if fault.kind in _ENDINGS]
    for loss in losses:
        if not any(map(loss.follows, endings)):
            later = (each.victim for each in endings if each.pid == loss.pid and each.began_at > loss.registered_at)
            name = next(later, None) or survivors[loss.pid]
            hindrances = [fault for fault in faults if _hinders_renewals(fault, name)]
            if _seconds_covered(hindrances, loss.lost_at - lease, loss.lost_at) < lease / 2:
                yield f"{name}, with {_story(faults, loss.lost_at, loss.lost_at, before=2 * lease)}"


def _hinders_renewals(fault, worker):
    return fault.victim == worker or fault.victim.startswith(("server", "postgres", "nginx"))


def _seconds_covered(faults, start, end):
    covered = 0
    for fault in faults:
        if (until := min(fault.ended_at, end)) > (since := max(fault.began_at, start)):
            covered, start = covered + until - since, until
    return covered


def _story(faults, start, end, before=0):
    during = [fault for fault in faults if fault.ended_at > start - before and fault.began_at <= end]
    return ", ".join(fault.told_from(start) for fault in during) or "no fault"
