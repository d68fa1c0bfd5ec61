"""What the checks on timing let pass, and what they do not."""

import pytest

from tests.chaos.ledger import Fault
from tests.chaos.timing import Loss, needless_losses, resumptions

LEASE, PID = 3, 100
KILL = Fault("kill_worker", "worker-1", PID, 0, 1)


@pytest.mark.parametrize(
    ("other", "queued_at", "started_at", "net"),
    [
        (Fault("drop_reply", "callers", None, 1, 2), 5, 6, 6),
        (Fault("crash_postgres", "postgres", 1, 2, 7), 10.5, 11, 4),
        (Fault("crash_postgres", "postgres", 1, 5, 7), 10.5, 11, 11),
        (Fault("freeze_celery", "beat", 1, 2, 7), 7.5, 8, 4),
        (Fault("freeze_celery", "beat", 1, 1, 2), 7.5, 8, 8),
        (Fault("freeze_worker", "worker-2", 1, 2, 7), 3.5, 8, 4),
        (Fault("freeze_worker", "worker-2", 1, 2, 7), 7.5, 8, 7.5),
    ],
    ids=["no excuse", "outage", "outage too late", "no sweep", "sweep back in time", "no permit", "not even queued"],
)
def test_another_fault_excuses_only_the_delay_that_it_caused(other, queued_at, started_at, net):
    losses = [Loss(PID, -9, 3, 3), Loss(PID, -9, queued_at, started_at), Loss(PID, 90, 99, 99)]

    (found,) = resumptions([KILL, other], losses, LEASE)

    assert (found.in_all, found.net) == (started_at, net)


@pytest.mark.parametrize(
    ("fault", "is_needless"),
    [
        (KILL, False),
        (Fault("stall_socket", "worker-1", None, 1, 5), False),
        (Fault("stall_socket", "worker-1", None, 2, 3), True),
        (Fault("stall_socket", "worker-2", None, 1, 5), True),
        (Fault("kill_server", "server-1", 1, 2, 3), True),
    ],
)
def test_a_lease_may_be_lost_only_by_a_worker_that_was_away_for_long(fault, is_needless):
    assert any(needless_losses([fault], [Loss(PID, -9, 4, 4)], LEASE, {PID: "worker-1"})) == is_needless
