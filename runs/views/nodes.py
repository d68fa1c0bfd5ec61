"""Nodes: the list with its map, and one node's versions, workers and capabilities."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import msgspec
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_GET

from atfgraph.errors import NotFound
from nodes.models import Pause
from nodes.registry import Registry, Route, WorkerFacts, version_order
from runs.models import Lease, QueueEntry
from runs.operations import Peer
from runs.views.access import console_view
from runs.views.call_map import call_map, recent_calls
from runs.views.costly import shared
from runs.views.drawing import Context, page
from runs.views.memory import items_in
from runs.views.payloads import Payload


@dataclass
class Load:
    """A node, or one version of it."""

    name: str
    routes: list[Route] = field(default_factory=list)
    workers: list[WorkerFacts] = field(default_factory=list)
    running: int = 0
    queued: int = 0

    def capacity(self) -> int:
        return sum(worker.capacity for worker in self.workers)

    def versions(self) -> list[str]:
        return sorted({route.version for route in self.routes}, key=version_order, reverse=True)

    def names(self) -> list[str]:
        return list(dict.fromkeys(route.definition.name for route in self.routes))

    def is_paused(self) -> bool:
        return any(route.is_paused for route in self.routes)


def _queue_depths() -> Counter[tuple[str, str]]:
    """By lane and target, of steps that want a worker now: not of those that sleep, or are parked."""
    ready = QueueEntry.objects.filter(hold=None).values_list("lane", "target").annotate(count=Count("*"))
    return Counter({(lane, target): count for lane, target, count in ready})


class Fleet:
    def __init__(self, registry: Registry) -> None:
        leases = Lease.objects.values_list("worker_id").annotate(
            running=Count("step_id", filter=Q(waiting=False)), parents=Count("step_id", filter=Q(waiting=True))
        )
        self.permits = defaultdict(lambda: (0, 0), {str(row[0]): row[1:] for row in leases})
        self.depths = shared("queue depths", _queue_depths)
        self.nodes: dict[str, Load] = {}
        self.lanes: dict[str, Load] = {}
        for route in registry.routes():
            node, lane = (
                self.nodes.setdefault(route.node, Load(route.node)),
                self.lanes.setdefault(route.lane, Load(route.version)),
            )
            for load in (node, lane):
                load.routes.append(route)
                load.queued += self.depths[route.lane, route.target]
        for worker in sorted(registry.workers.values(), key=lambda each: each.id):
            if worker.lane in self.lanes:
                for load in (self.nodes[worker.node], self.lanes[worker.lane]):
                    load.workers.append(worker)
                    load.running += self.permits[worker.id][0]


@require_GET
@console_view
async def nodes(request: HttpRequest, peer: Peer) -> HttpResponse:
    def context() -> Context:
        found = Fleet(peer.service.registry).nodes
        workers = {label: len(node.workers) for label, node in found.items()}
        return {"nodes": found.values(), "diagram": call_map(shared("calls", recent_calls), workers)}

    return await page(request, "runs/nodes.html", context)


@require_GET
@console_view
async def node(request: HttpRequest, peer: Peer, label: str) -> HttpResponse:
    def context() -> Context:
        fleet = Fleet(peer.service.registry)
        if label not in fleet.nodes:
            raise NotFound(f'There is no node "{label}". Start its worker first.')
        lanes = {load.name: load for load in fleet.lanes.values() if load.routes[0].node == label}
        versions = [lanes[version] for version in fleet.nodes[label].versions()]
        shown = lanes.get(request.GET.get("version", "")) or next(
            (each for each in versions if each.workers), versions[0]
        )
        pauses = set(Pause.objects.values_list("target", flat=True))

        def capability(route: Route) -> dict[str, Any]:
            schemas = {"Input": route.definition.input_schema, "Output": route.definition.output_schema}
            return {
                "route": route,
                "queued": fleet.depths[route.lane, route.target],
                "has_own_pause": route.target in pauses,
                "schemas": [(name, Payload(msgspec.json.encode(schema))) for name, schema in schemas.items()],
            }

        return {
            "node": fleet.nodes[label],
            "versions": versions,
            "shown": shown,
            "workers": [
                (each, version.name, *fleet.permits[each.id]) for version in versions for each in version.workers
            ],
            "capabilities": [capability(route) for route in shown.routes],
            "memory": items_in(f"node:{label}"),
        }

    return await page(request, "runs/node.html", context)
