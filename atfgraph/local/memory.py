"""Memory, for steps that run with no server."""

import decimal
import math
from typing import Any, NamedTuple

import msgspec

from atfgraph.wire import payload
from atfgraph.wire.fields import NULL
from atfgraph.wire.memory import VALUE_BYTES, ListMemory, Remembered, UseMemory
from atfgraph.wire.steps import PathStep

# No item has this key. Under it, a scope keeps the highest version that was deleted, as an item that has expired.
_FLOOR = ""


class _Item(NamedTuple):
    value: Any = NULL
    version: int = 0
    expires_at: float = math.inf


def _scope(step: PathStep, request: UseMemory | ListMemory) -> str:
    """A call with no session gets a nameless one, so that a handler which uses session memory can be tried."""
    names = {
        "run": step.root_id,
        "session": step.session_id,
        "node": step.target.partition(".")[0],
        "shared": request.shared,
    }
    return f"{request.scope}:{names[request.scope]}"


def keys_in(items: dict[tuple[str, str], Any], step: PathStep, request: ListMemory, now: float) -> list[str]:
    wanted = _scope(step, request)
    return sorted(
        key
        for (scope, key), item in items.items()
        if scope == wanted and key.startswith(request.prefix) and item.expires_at > now
    )


def use(items: dict[tuple[str, str], Any], step: PathStep, request: UseMemory, now: float) -> Remembered:
    scope, action = _scope(step, request), request.action
    place, floor = (scope, request.item), items.get((scope, _FLOOR), _Item(expires_at=-math.inf))
    last = items.get(place, floor)  # No key has a version twice, so a write goes on from this even if it has expired.
    item = last if last.expires_at > now else _Item()
    if request.if_version not in (None, item.version):
        return Remembered(item.version, problem="version_conflict")
    if action == "delete" and items.pop(place, None):
        items[scope, _FLOOR] = floor._replace(version=max(floor.version, last.version))
    if action in ("get", "delete"):
        return Remembered(item.version, item.value if action == "get" else NULL)
    old, new = payload.decode(item.value), request.value
    if action == "incr" and item.version:
        if type(old) not in (int, float):
            return Remembered(item.version, problem="not_a_number")
        with decimal.localcontext(prec=decimal.MAX_PREC):  # As PostgreSQL adds them: exactly, as they were written.
            total = sum(decimal.Decimal(bytes(each).decode()) for each in (item.value, request.value))
        new = msgspec.Raw(f"{total:f}".encode())
    elif action == "append":
        if item.version and not isinstance(old, list):
            return Remembered(item.version, problem="not_a_list")
        new = msgspec.Raw(b"%b,%b]" % (bytes(item.value)[:-1], new) if old else b"[%b]" % new)
    if len(new) > VALUE_BYTES:
        return Remembered(item.version, problem="value_too_large")
    kept = math.inf if action == "set" else item.expires_at
    items[place] = _Item(new, last.version + 1, kept if request.ttl is None else now + request.ttl)
    return Remembered(last.version + 1, new if action == "incr" else NULL)
