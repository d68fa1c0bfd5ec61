"""Start runs and children."""

import asyncio
from collections.abc import Awaitable

import msgspec
from django.conf import settings

from atfgraph.errors import APIError
from atfgraph.wire.steps import Step, Submit
from atfgraph.wire.workers import SubmitChild
from runs.engine.creating import NewChild, NewRoot, session_key
from runs.engine.grants import Grant
from runs.engine.service import Service
from runs.operations.admission import admit
from runs.operations.leases import under_lease
from runs.operations.load import OVERLOADED, overloaded
from runs.operations.peer import Peer
from runs.operations.visibility import Sight


def submit(peer: Peer, request: Submit) -> Awaitable[Step]:
    if request.if_busy != "queue" and request.session_id is None:
        raise APIError("if_busy says what to do about a session's other turns, so it needs a session_id.")
    if peer.service.backlog > OVERLOADED:  # Links and batches are slowed long before this. Single requests cannot be.
        raise overloaded()
    if request.if_busy == "cancel":
        return _interrupt(peer, request)
    return admit(as_seen_by(peer, NewRoot(peer.service, peer.principal.caller, request)), request.version)


class _Seen(asyncio.Future[Step]):
    """Holds the step as its reader may see it. With no task and no second future, as this is the hot path."""

    sight: Sight
    whole: bool

    def set_result(self, step: Step) -> None:
        super().set_result(self.sight.shown(step, whole=self.whole))


def as_seen_by(peer: Peer, root: NewRoot) -> NewRoot:
    """The answer may have a result, even without a wait: a repeated request gets the run that it started."""
    root.future = seen = _Seen(loop=peer.service.loop)
    seen.sight, seen.whole = Sight(peer), root.request.whole
    return root


async def _interrupt(peer: Peer, request: Submit) -> Step:
    """The new turn is stored first, so that one which is refused cancels nothing."""
    service, caller = peer.service, peer.principal.caller
    step = await admit(NewRoot(service, caller, msgspec.structs.replace(request, wait=0)), request.version)
    await cancel_turns(service, caller, request.session_id or "", step.id, f"Cancelled by a newer turn, run {step.id}.")
    return Sight(peer).shown(await service.watch.read(step.id, request.wait), whole=request.whole)


async def cancel_turns(service: Service, owner: str, session_id: str, before: str | None, why: str) -> None:
    await service.turns.cancel(session_key(owner, session_id), before, why)


@under_lease()
def submit_child(peer: Peer, parent: Grant, request: SubmitChild) -> Awaitable[Step]:
    if parent.depth >= settings.LIMITS.depth:
        raise APIError(
            f"This call would pass the path depth limit of {settings.LIMITS.depth:,} (ATFGRAPH_MAX_DEPTH).",
            code="path_too_deep",
        )
    # A node's calls to itself stay on its version: during a deploy, the two halves of its code may not fit.
    is_own = request.target.partition(".")[0] == parent.node
    return admit(NewChild(peer.service, parent, request), request.version or (parent.version if is_own else None))
