"""Store what a worker says that it serves."""

from collections.abc import Iterable
from datetime import timedelta

import msgspec
from django.conf import settings
from django.db import transaction
from django.db.models import DateTimeField, Func

from atfgraph.errors import AccessDenied, APIError, ConflictError
from atfgraph.wire.ids import derived_id
from atfgraph.wire.nodes import Definition
from atfgraph.wire.secrets import Secrets
from atfgraph.wire.workers import Registered, RegisterWorker
from nodes.models import Capability, Node, Schedule, WakeHook, Worker
from nodes.registry import version_order
from policies.models import Revision
from policies.principal import Principal

NOW = Func(function="atf_now", output_field=DateTimeField())


@transaction.atomic
def register_worker(principal: Principal, request: RegisterWorker) -> Registered:
    if not principal.may_serve(request.node):
        raise AccessDenied(f'{principal.caller} may not serve the node "{request.node}".')
    definitions = {each.name: msgspec.json.encode(each).decode() for each in request.capabilities}
    if len(definitions) < len(request.capabilities):
        raise APIError("Two of the capabilities have the same name.")
    latest = Node.objects.filter(label=request.node).order_by("registered_at").last()
    if latest and latest.version != request.version and WakeHook.objects.filter(label=request.node).exists():
        Revision.bump("nodes")
    # This also locks the node's row, so that workers that start together register one after another.
    node, _ = Node.objects.update_or_create(label=request.node, version=request.version)
    offered = node.capabilities.exclude(name__contains=Capability.RETIRED)
    if (before := dict(offered.values_list("name", "definition"))) != definitions:
        # The newest registration stands, as it must after each edit. Steps keep the options that they began with.
        offered.delete()
        rows = definitions | _retired(text for name, text in before.items() if definitions.get(name) != text)
        Capability.objects.bulk_create(
            (Capability(node=node, name=name, definition=text) for name, text in rows.items()), ignore_conflicts=True
        )
        Revision.bump("nodes")
    if _is_newest(node):
        _declare_schedules(request)
    fixed = {
        "node_id": node.pk,
        "caller": principal.caller,
        "targets": [f"{node.label}.{name}" for name in definitions],
    }
    expires_at = NOW + timedelta(seconds=settings.LEASE_SECONDS)
    worker, _ = Worker.objects.get_or_create(
        id=request.worker_id,
        defaults={**fixed, "name": request.name, "capacity": request.capacity, "expires_at": expires_at},
    )
    if any(getattr(worker, name) != value for name, value in fixed.items()):
        raise ConflictError("Another worker has that id. Use a new one for each process.", code="worker_id_taken")
    return Registered(settings.LEASE_SECONDS)


def _retired(replaced: Iterable[str]) -> dict[str, str]:
    """An edit that renames a field, or drops its handler, must not uncover the secrets of the steps before it."""
    kept = {}
    for text in replaced:
        definition = msgspec.json.decode(text, type=Definition)
        if any(Secrets.of([definition])):
            schemas = msgspec.json.encode([definition.input_schema, definition.output_schema]).decode()
            kept[definition.name + Capability.RETIRED + derived_id("schemas", schemas)] = text
    return kept


def _is_newest(node: Node) -> bool:
    """An old worker that restarts in a deploy must not bring back its schedules. One that is rolled back to must."""
    live = Node.objects.filter(label=node.label, workers__expires_at__gt=NOW).values_list("version", flat=True)
    return max([node.version, *live], key=version_order) == node.version


def _declare_schedules(request: RegisterWorker) -> None:
    declared = {f"{request.node}.{each.name}": each.options for each in request.capabilities if each.options.schedule}
    Schedule.objects.filter(declared_by=request.node).exclude(name__in=declared).delete()
    for target, options in declared.items():
        schedule = Schedule.objects.filter(name=target).first() or Schedule(
            name=target, target=target, declared_by=request.node
        )
        if schedule.declared_by and (schedule.cron, schedule.timezone) != (options.schedule, options.timezone):
            schedule.cron, schedule.timezone = options.schedule or "", options.timezone
            schedule.save()
