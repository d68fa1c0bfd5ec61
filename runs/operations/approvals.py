"""List and decide approvals."""

from fnmatch import fnmatchcase
from typing import Any

import msgspec
from django.db.models import OuterRef, QuerySet, Subquery

from atfgraph.errors import AccessDenied, ConflictError, NotFound
from atfgraph.wire.fields import NULL
from atfgraph.wire.waits import UNDECIDED, Approval, Approvals, Decide, Decision, ListApprovals
from policies.orm import in_thread
from policies.principal import Principal
from runs import models
from runs.operations.peer import Peer
from runs.operations.visibility import Sight

_SETTLING_SECONDS = 5


def may_decide(principal: Principal, approvers: list[str]) -> bool:
    """Those whom it names, and no others. If it names none, any operator or admin, and never a caller's key."""
    if approvers:
        return principal.role != "viewer" and any(fnmatchcase(principal.caller, each) for each in approvers)
    return principal.role in ("admin", "operator")


def _approvals() -> QuerySet[Any]:
    own = models.Step.objects.filter(id=OuterRef("step_id"))
    asking = models.Step.objects.filter(id=OuterRef("parent_id"))
    return models.Wait.objects.filter(kind="approval").annotate(
        **{name: Subquery(asking.values(name)) for name in ("target", "caller")},
        **{name: Subquery(own.values(name)) for name in ("owner", "state", "created_at")},
    )


def _may_see(principal: Principal, row: Any) -> bool:
    return principal.sees_all_runs or row.owner == principal.caller or may_decide(principal, row.approvers)


async def _shown(peer: Peer, row: Any) -> Approval:
    decision = (
        msgspec.json.decode(row.answer, type=Decision)
        if row.answer
        else UNDECIDED
        if row.state == "completed"
        else None
    )
    is_open = may_decide(peer.principal, row.approvers) or Sight(peer).is_open_call(row.caller, row.target)
    undecided: Any = "pending" if row.state == "queued" else "withdrawn"
    return Approval(
        id=str(row.step_id),
        root_id=str(row.root_id),
        step_id=str(row.parent_id),
        target=row.target,
        prompt=row.name if is_open else "",
        approvers=row.approvers if is_open else [],
        status=undecided if decision is None else "approved" if decision.approved else "refused",
        created_at=row.created_at,
        deadline_at=row.deadline_at,
        decision=decision if is_open or decision is None else Decision(decision.approved),
        data_json=await peer.service.steps.input_of(str(row.step_id)) if is_open else NULL,
    )


async def list_approvals(peer: Peer, request: ListApprovals) -> Approvals:
    pending = models.QueueEntry.objects.filter(hold="approval").values("step_id")
    rows = _approvals().filter(**{"root_id": request.root_id} if request.root_id else {})
    if request.decided:
        rows = (
            rows.exclude(step_id__in=pending, answer=None)
            .filter(position__lt=request.cursor or 2**62)
            .order_by("-position")
        )
    else:
        rows = rows.filter(step_id__in=pending, answer=None, position__gt=request.cursor or 0).order_by("position")
    found: list[Any] = await in_thread(list, rows[: request.limit + 1])
    items = [await _shown(peer, row) for row in found[: request.limit] if _may_see(peer.principal, row)]
    return Approvals(items, found[-2].position if len(found) > request.limit else None)


async def decide(peer: Peer, request: Decide) -> Approval:
    service, principal = peer.service, peer.principal
    wanted = _approvals().filter(step_id=request.approval_id)
    row = await in_thread(wanted.first)
    if row is None or not _may_see(principal, row):
        raise NotFound(f"There is no approval {request.approval_id} that this key can see.")
    if not may_decide(principal, row.approvers):
        deciders = " or ".join((await _shown(peer, row)).approvers) or ("others" if row.approvers else "an operator")
        raise AccessDenied(f"This approval is for {deciders} to decide.")
    decision = Decision(request.approved, principal.caller, request.comment)
    await service.engine.run("decide_approval", step_id=request.approval_id, decision=msgspec.json.encode(decision))
    service.alarm.ring_within(0)
    await service.watch.read(request.approval_id, _SETTLING_SECONDS)
    approval = await _shown(peer, await in_thread(wanted.first))
    if approval.decision != decision:  # The same again is a repeated request.
        by = f" by {approval.decision.by or 'its deadline'}" if approval.decision is not None else ""
        raise ConflictError(f"This approval was already {approval.status}{by}.", code="already_decided")
    return approval
