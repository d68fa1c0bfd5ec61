"""Look up a caller of any kind."""

from atfgraph.errors import NotFound
from nodes.models import Node, Schedule
from policies.callers import principal_named
from policies.principal import Principal


def caller_named(caller: str) -> Principal:
    """Raises NotFound if there is none, and AccessDenied if it cannot get in."""
    kind, _, name = caller.partition(":")
    if kind not in ("node", "schedule"):
        return principal_named(caller)
    if not (Node.objects.filter(label=name) if kind == "node" else Schedule.objects.filter(name=name)).exists():
        raise NotFound(f'There is no {kind} named "{name}".')
    return Principal(caller, "caller")
