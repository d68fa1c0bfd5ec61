"""Refuse what a role may not do, and put refusals in the audit log without letting a flood of them fill it."""

from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from atfgraph.errors import AccessDenied
from atfgraph.wire.operations import A, Operation, Q
from policies.models.audit import AuditEntry, Refusal
from policies.orm import in_thread
from policies.principal import Principal
from runs.engine.service import Service
from runs.operations.peer import Peer

_unwritten: dict[Service, Counter[Refusal]] = {}  # A service is here for as long as it is writing.


def note_refusal(service: Service, refusal: Refusal) -> None:
    """Those that come during one write are counted, and go in the next."""

    async def write() -> None:
        try:
            while counts := _unwritten[service]:
                _unwritten[service] = Counter()
                await in_thread(AuditEntry.count_refusals, counts)
        finally:
            del _unwritten[service]

    if service not in _unwritten:
        _unwritten[service] = Counter()
        service.spawn(write())
    _unwritten[service][refusal] += 1


def denied(peer: Peer, asked: str, error: AccessDenied) -> AccessDenied:
    note_refusal(peer.service, Refusal(peer.principal.caller, "request.denied", asked, error.message))
    return error


def wrong_role(principal: Principal, operation: Operation[Any, Any]) -> AccessDenied:
    needed = " or ".join(sorted(operation.roles))
    return AccessDenied(f"{principal.caller} has the role {principal.role}, and {operation.name} needs {needed}.")


def check_role(peer: Peer, operation: Operation[Any, Any]) -> None:
    if peer.principal.role not in operation.roles:
        raise denied(peer, operation.name, wrong_role(peer.principal, operation))


def audited(
    operation: Operation[Q, A], function: Callable[[Peer, Q], Awaitable[A]]
) -> Callable[[Peer, Q], Awaitable[A]]:
    """For an operation that a role may ask for, but not on everything."""

    async def run(peer: Peer, request: Q) -> A:
        try:
            return await function(peer, request)
        except AccessDenied as error:
            denied(peer, operation.name, error)
            raise

    return run
