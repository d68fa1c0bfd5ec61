"""One process's copy of what can be called, and of who is serving it."""

import difflib
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import msgspec
from packaging.version import InvalidVersion, Version

from atfgraph.errors import NotFound
from atfgraph.wire import nodes as wire
from atfgraph.wire.secrets import NO_SECRETS, Secrets
from nodes.models import Capability, Node, Pause, WakeHook, Worker


def lane_of(node: str, version: str) -> str:
    """Name the queue that the workers of one node version share."""
    return f"{node}@{version}"


@dataclass(frozen=True, slots=True)
class Route:
    """A target at one version."""

    target: str
    version: str
    node: str
    lane: str
    definition: wire.Definition
    is_paused: bool = False


@dataclass(frozen=True, slots=True)
class WorkerFacts:
    """What never changes about a worker."""

    id: str
    name: str
    caller: str
    node: str
    lane: str
    targets: frozenset[str]
    capacity: int


def version_order(version: str) -> tuple[bool, Any]:
    try:
        return True, Version(version)
    except InvalidVersion:
        return False, version


class Registry:
    def __init__(self) -> None:
        self.workers: dict[str, WorkerFacts] = {}
        self.live_ids: frozenset[str] = frozenset()
        self.woken_lanes: dict[str, str] = {}  # Those that a ping brings a worker to, with their node.
        self.unregistered: list[str] = []  # Nodes that have a wake URL, and must be woken to say what they offer.
        self._routes: dict[str, list[Route]] = {}  # Highest version first.
        self._secrets: dict[str, Secrets] = {}
        self.live_lanes: frozenset[str] = frozenset()
        self._live: Counter[tuple[str, str]] = Counter()

    def reload(self) -> None:
        hooks = set(WakeHook.objects.values_list("label", flat=True))
        latest = dict(Node.objects.filter(label__in=hooks).order_by("registered_at").values_list("label", "version"))
        self.woken_lanes = {lane_of(label, version): label for label, version in latest.items()}
        self.unregistered = list(hooks - latest.keys())
        routes: dict[str, list[Route]] = {}
        pauses = list(Pause.objects.values_list("target", flat=True))
        declared: dict[str, list[wire.Definition]] = {}
        for node, version, name, text in Capability.objects.values_list(
            "node__label", "node__version", "name", "definition"
        ):
            definition = msgspec.json.decode(text, type=wire.Definition)
            target = f"{node}.{definition.name}"
            declared.setdefault(target, []).append(definition)
            if Capability.RETIRED in name:
                continue
            is_paused = any(fnmatchcase(target, pause) for pause in pauses)
            route = Route(target, version, node, lane_of(node, version), definition, is_paused)
            routes.setdefault(target, []).append(route)
        self._secrets = {target: found for target, each in declared.items() if any(found := Secrets.of(each))}
        self._routes = {
            target: sorted(routes[target], key=lambda route: version_order(route.version), reverse=True)
            for target in sorted(routes)
        }

    def set_live(self, worker_ids: Collection[str]) -> None:
        workers = {each: self.workers[each] for each in worker_ids if each in self.workers}
        workers |= load_workers(set(worker_ids) - workers.keys())
        self._live = Counter((target, worker.lane) for worker in workers.values() for target in worker.targets)
        self.live_lanes = frozenset(worker.lane for worker in workers.values())
        self.workers, self.live_ids = workers, frozenset(worker_ids)

    def live_workers(self, target: str, version: str) -> int:
        return self._live[target, lane_of(target.partition(".")[0], version)]

    def secrets(self, target: str) -> Secrets:
        """Return the fields that any version of the target marks as secret, or ever has."""
        return self._secrets.get(target, NO_SECRETS)

    def routes(self, pattern: str = "*") -> Iterator[Route]:
        for target, versions in self._routes.items():
            if fnmatchcase(target, pattern):
                yield from versions

    def find(self, target: str, version: str | None) -> Route | None:
        """Return that version or, given none, the highest that has a live worker, else the highest."""
        routes = self._routes.get(target)
        if routes is None:
            return None
        if version is not None:
            return next((route for route in routes if route.version == version), None)
        if len(routes) == 1:
            return routes[0]
        return next(
            (route for route in routes if self._live[target, route.lane] or route.lane in self.woken_lanes), routes[0]
        )

    def unknown(self, target: str, version: str | None, may_call: Callable[[str], bool] = bool) -> NotFound:
        """Say why `find` found nothing, suggesting only what the caller may call."""
        if routes := self._routes.get(target):
            return NotFound.unknown_version(target, version, [route.version for route in routes[:10]])
        node, dot, name = target.partition(".")
        targets = list(filter(may_call, self._routes))
        siblings = [each for each in targets if each.startswith(f"{node}.")]
        if not dot:
            problem = f'"{target}" is not a target, which is written node.capability.'
        elif siblings:
            problem = f'Node "{node}" has no capability "{name}".'
        else:
            problem = f'There is no node "{node}", so "{target}" cannot be called. Start its worker first.'
        near = (
            [each for each in targets if each.endswith(f".{target}")][:3]
            or difflib.get_close_matches(target, siblings or targets, 3)
            or siblings[:3]
        )
        hint = f""" Did you mean {" or ".join(f'"{each}"' for each in near)}?""" if near else ""
        return NotFound(problem + hint, code="unknown_target")


def load_workers(worker_ids: Collection[str]) -> dict[str, WorkerFacts]:
    return {
        str(worker.id): WorkerFacts(
            str(worker.id),
            worker.name,
            worker.caller,
            worker.node.label,
            lane_of(worker.node.label, worker.node.version),
            frozenset(worker.targets),
            worker.capacity,
        )
        for worker in Worker.objects.filter(id__in=worker_ids).select_related("node")
    }
