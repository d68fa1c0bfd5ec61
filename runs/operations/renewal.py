"""Tell a worker which leases it should have received."""

from atfgraph.wire.workers import Leases, Renew
from runs.operations import workers
from runs.operations.peer import Peer


async def renew(peer: Peer, request: Renew) -> Leases:
    """A worker hands back what is listed and has not arrived, so tasks that still wait to be sent are left out."""
    leases = await workers.renew(peer, request)
    for token in peer.seat.unsent if peer.seat else ():
        leases.held.pop(token, None)
    return leases
