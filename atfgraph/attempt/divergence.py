"""Say where a replay first differed from its tape."""

import contextlib
from typing import Any

import msgspec

from atfgraph.attempt.stored import Stored
from atfgraph.errors import AtfgraphError, HandlerError
from atfgraph.replay.call import Call, Diverged
from atfgraph.replay.entries import Called
from atfgraph.replay.tape import common_length
from atfgraph.transport.channel import Channel, all_items
from atfgraph.wire import operations as ops
from atfgraph.wire import payload
from atfgraph.wire.marks import MASK
from atfgraph.wire.nodes import ListCapabilities
from atfgraph.wire.secrets import NOWHERE, Places
from atfgraph.wire.steps import ListEvents
from atfgraph.wire.workers import Task

_CONTEXT, _SHOWN = 60, 300
_ADVICE = (
    "A handler runs again from its top, so get whatever can change from app.once, app.now(), app.uuid() or "
    "app.random()."
)
SYSTEM_ADVICE = "Give text that may change as instructions=, or get the time in it from app.now()."


async def explain(diverged: Diverged, stored: Stored, channel: Channel, task: Task) -> HandlerError:
    """Of `once` and of a model's prompt it names only the part that differs, as their values may be secret."""
    recorded, new, advice = diverged.recorded, diverged.new, _ADVICE
    if new is None:
        what = f"ended without {_named(recorded)}, which it had made before"
    elif (new.kind, new.name) != (recorded.kind, recorded.name) and new.kind != "approval":
        what = f"made {_named(new)} where it had made {_named(recorded)}"
    elif parts := _differing(recorded.parts or {}, new.parts or {}):
        what = f"made {_named(new)} with another value of {parts[0]} than before"
        advice = SYSTEM_ADVICE if parts == ["system"] and new.kind == "model" else advice
    elif inputs := await _inputs(recorded, new, stored, channel, task):
        now, before = inputs
        start = max(0, common_length(now, before) - _CONTEXT)
        what = f"made {_named(new)} with {_excerpt(now, start)}, where it had made it with {_excerpt(before, start)}"
        what = f"made {_named(new)} with another secret than before" if now == before and MASK in now else what
    else:
        what = f"made {_named(new)} with other content than before"
    return HandlerError(f"In a replay, this handler {what}. {advice}", code="replay_diverged")


def _named(call: Call | Called) -> str:
    if call.kind == "child":
        return f"a call of {call.name}"
    return f'the {call.kind} call "{call.name}"' if call.name else f"the {call.kind} call"


def _differing(before: dict[str, str], now: dict[str, str]) -> list[str]:
    return [name for name in before | now if before.get(name) != now.get(name)] if before and now else []


def _excerpt(text: str, start: int) -> str:
    return "…" * bool(start) + text[start : start + _SHOWN] + "…" * (len(text) > start + _SHOWN)


def shown(input: msgspec.Raw, prompt: str | None = None, secrets: Places = NOWHERE) -> str:
    text = payload.canonical(secrets.shown(input)).decode()
    return text if prompt is None else f"{prompt!r} {text}"


async def _inputs(recorded: Called, new: Call, stored: Stored, channel: Channel, task: Task) -> tuple[str, str] | None:
    """Return the input now and the one before, both without their secrets."""
    if (now := new.shown()) and (child := stored.child(recorded.id) or stored.children.get(recorded.content)):
        with contextlib.suppress(AtfgraphError):
            page = await channel.request(ops.LIST_EVENTS, ListEvents(child.id, task.step_id, task.lease_token))
            before, secrets = page.items[0].data["input"], NOWHERE
            if new.kind == "child":
                asked = ListCapabilities(
                    pattern=new.name, exact=True, parent_id=task.step_id, lease_token=task.lease_token
                )
                secrets = Places(each.input_schema for each in await all_items(channel, ops.LIST_CAPABILITIES, asked))
                now = shown(
                    payload.encode(_masked_like(payload.decode(msgspec.Raw(now)), before), "input"), None, secrets
                )
            return now, shown(payload.encode(before, "input"), child.prompt, secrets)
    return None


def _masked_like(now: Any, before: Any) -> Any:
    """A field that was secret then may still be, though it is no longer marked."""
    if isinstance(now, dict) and isinstance(before, dict):
        return {key: _masked_like(each, before.get(key)) for key, each in now.items()}
    if isinstance(now, list) and isinstance(before, list):
        return [_masked_like(each, before[n] if n < len(before) else None) for n, each in enumerate(now)]
    return MASK if before == MASK else now
