"""Say where a replay first differed from its tape."""

import contextlib

import msgspec

from atfgraph.attempt.stored import Stored
from atfgraph.errors import AtfgraphError, HandlerError
from atfgraph.replay.call import Call, Diverged
from atfgraph.replay.entries import Called
from atfgraph.replay.tape import common_length
from atfgraph.transport.channel import Channel
from atfgraph.wire import operations as ops
from atfgraph.wire import payload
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
    elif (now := new.shown()) and (before := await _input_of(recorded, stored, channel, task)):
        start = max(0, common_length(now, before) - _CONTEXT)
        what = f"made {_named(new)} with {_excerpt(now, start)}, where it had made it with {_excerpt(before, start)}"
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


def shown(input: msgspec.Raw, prompt: str | None = None) -> str:
    text = payload.canonical(input).decode()
    return text if prompt is None else f"{prompt!r} {text}"


async def _input_of(recorded: Called, stored: Stored, channel: Channel, task: Task) -> str | None:
    if child := stored.child(recorded.id) or stored.children.get(recorded.content):
        with contextlib.suppress(AtfgraphError):
            page = await channel.request(ops.LIST_EVENTS, ListEvents(child.id, task.step_id, task.lease_token))
            return shown(payload.encode(page.items[0].data["input"], "input"), child.prompt)
    return None
