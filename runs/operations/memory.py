"""Read and write memory, under a lease."""

from collections.abc import Awaitable

from atfgraph.errors import APIError
from atfgraph.wire.memory import ListMemory, MemoryKeys, Remembered, UseMemory
from runs.engine.grants import Grant
from runs.engine.remembering import Remember
from runs.operations.admission import require
from runs.operations.leases import under_lease
from runs.operations.peer import Peer

_KEYS_A_PAGE = 2000


def session_scope(owner: str, session_id: str) -> str:
    return f"session:{owner}:{session_id}"  # An owner has exactly one colon, so no two sessions share this.


def _scope(grant: Grant, request: UseMemory | ListMemory) -> str:
    if (request.scope == "shared") != (request.shared is not None):
        raise APIError("Shared memory needs a name in `shared`, and no other scope takes one.")
    if request.scope != "session":
        name = {"run": grant.root_id, "node": grant.node, "shared": request.shared}[request.scope]
        return f"{request.scope}:{name}"
    if grant.session_id is None:
        raise APIError("This run has no session. Submit it with a session_id to use session memory.", code="no_session")
    return session_scope(grant.owner, grant.session_id)


def _require_access(peer: Peer, grant: Grant, name: str, action: str, item: str) -> None:
    """To policies, shared memory is the target `memory:NAME`, called with the action and the key."""
    caller, target = f"node:{grant.node}", f"memory:{name}"
    verdict = peer.service.rules.standing(caller, target).judge(lambda: {"action": action, "key": item}, {})
    require(peer.service, caller, target, verdict)


@under_lease()
def use_memory(peer: Peer, grant: Grant, request: UseMemory) -> Awaitable[Remembered]:
    request.check()
    change = Remember(peer.service, grant, _scope(grant, request), request)

    async def if_allowed(name: str) -> Remembered:
        _require_access(peer, grant, name, request.action, request.item)
        reply: Remembered = await peer.service.engine.apply(change)
        return reply

    return if_allowed(request.shared) if request.shared else peer.service.engine.apply(change)


@under_lease()
async def list_memory(peer: Peer, grant: Grant, request: ListMemory) -> MemoryKeys:
    scope = _scope(grant, request)
    if request.shared:
        _require_access(peer, grant, request.shared, "list", request.prefix)
    rows = await peer.service.reader.run(
        "read_memory_keys", scope=scope, prefix=request.prefix, cursor=request.cursor, limit=_KEYS_A_PAGE
    )
    return MemoryKeys([row.key for row in rows], rows[-1].key if len(rows) == _KEYS_A_PAGE else None)
