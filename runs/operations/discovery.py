"""Tell a caller about the server and what it can call."""

from collections import Counter
from collections.abc import Callable

from django.conf import settings
from django.db.models import Count

from atfgraph import __version__
from atfgraph.errors import AccessDenied, APIError
from atfgraph.wire.access import PROTOCOL, Greeting, Hello
from atfgraph.wire.nodes import Capabilities, Capability, ListCapabilities
from policies.orm import in_thread
from runs.models import Lease, QueueEntry, Step
from runs.operations.leases import find_grant
from runs.operations.peer import Peer


async def hello(peer: Peer, request: Greeting) -> Hello:
    if request.protocol != PROTOCOL:
        behind = "the SDK" if request.protocol < PROTOCOL else "the server"
        message = f"This SDK speaks protocol {request.protocol}, and atfgraph {__version__} here speaks {PROTOCOL}."
        raise APIError(f"{message} Upgrade {behind}.", code="version_mismatch")
    return Hello(__version__, peer.principal.caller, peer.principal.role, settings.LIMITS)


async def _visible(peer: Peer, request: ListCapabilities) -> Callable[[str], bool]:
    principal, caller = peer.principal, peer.principal.caller
    if (
        request.parent_id
        and request.lease_token
        and (grant := await find_grant(peer, request.parent_id, request.lease_token))
    ):
        caller = f"node:{grant.node}"
    elif principal.sees_all_runs and not request.permitted:
        return lambda target: True
    elif principal.role == "worker":
        return lambda target: target.partition(".")[0] in principal.nodes
    return lambda target: peer.service.rules.standing(caller, target).may_call


def unfinished_steps() -> Counter[tuple[str, str]]:
    """Count by target and version."""
    counts: Counter[tuple[str, str]] = Counter()
    for target, lane, count in QueueEntry.objects.values_list("target", "lane").annotate(count=Count("*")):
        counts[target, lane.partition("@")[2]] += count
    leased = Step.objects.filter(id__in=Lease.objects.values("step_id"))
    for target, version, count in leased.values_list("target", "version").annotate(count=Count("*")):
        counts[target, version] += count
    return counts


async def list_capabilities(peer: Peer, request: ListCapabilities) -> Capabilities:
    registry = peer.service.registry
    await peer.service.pulse.beat()
    is_visible = await _visible(peer, request)
    routes = [
        each
        for each in registry.routes(request.pattern)
        if set(request.tags) <= set(each.definition.tags) and is_visible(each.target)
    ]
    if request.exact and not routes:
        if not is_visible(request.pattern):
            raise AccessDenied(f"No policy lets this caller call {request.pattern}.")
        raise registry.unknown(request.pattern, None, is_visible)
    counts = await in_thread(unfinished_steps) if request.counts and peer.principal.sees_all_runs else None
    end = request.cursor + request.limit
    items = [
        Capability(
            target=route.target,
            version=route.version,
            kind=route.definition.kind,
            description=route.definition.description,
            tags=route.definition.tags,
            input_schema=route.definition.input_schema,
            output_schema=route.definition.output_schema,
            live_workers=registry.live_workers(route.target, route.version),
            paused=route.is_paused,
            unfinished=None if counts is None else counts[route.target, route.version],
        )
        for route in routes[request.cursor : end]
    ]
    return Capabilities(items, end if end < len(routes) else None)
