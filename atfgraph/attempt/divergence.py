"""Say where a replay first differed from its tape."""

import contextlib
import re
from typing import Any

import msgspec

from atfgraph.attempt.stored import Stored
from atfgraph.attempt.values import hidden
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
_ABSENT = object()
_SECRET_NAME = re.compile(
    r"(?i)secret|passw|pwd|token(?!s)|key(?!w)|auth(?!or(?!i))|credential|cookie|signature|session"
)
_SECRET_TEXT = re.compile(
    r"(?i)\b(?:bearer|basic) [\w.~+/=-]{8,}|\b(?:[sr]k|gh[a-z]|xox[a-z])[-_][\w-]{8,}|\beyJ[\w.-]{16,}"
    r"|(?<=://)[^\s/@]+(?=@)|(?:key|token|secret|password|signature|sig)=[^\s&\"]+"
)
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
    elif (inputs := await _inputs(recorded, new, stored, channel, task)) and inputs[0] != inputs[1]:
        what = f"made {_named(new)} with {_difference(*map(msgspec.json.decode, inputs))}"
    elif inputs and MASK in inputs[0]:
        what = f"made {_named(new)} with another secret than before"
    else:
        what = f"made {_named(new)} with other content than before"
    return HandlerError(f"In a replay, this handler {what}. {advice}", code="replay_diverged")


def _named(call: Call | Called) -> str:
    if call.kind == "child":
        return f"a call of {call.name}"
    return f'the {call.kind} call "{call.name}"' if call.name else f"the {call.kind} call"


def _differing(before: dict[str, str], now: dict[str, str]) -> list[str]:
    return [name for name in before | now if before.get(name) != now.get(name)] if before and now else []


def _difference(now: Any, before: Any) -> str:
    """Only the value that differs is shown, and not if it looks like a secret."""
    path = "$"
    while type(now) is type(before) and isinstance(now, dict | list):
        ours, theirs = (each if isinstance(each, dict) else dict(enumerate(each)) for each in (now, before))
        pairs = ((key, ours.get(key, _ABSENT), theirs.get(key, _ABSENT)) for key in ours | theirs)
        key, now, before = next(pair for pair in pairs if _json(pair[1]) != _json(pair[2]))
        path += f"[{key}]" if isinstance(key, int) else f".{key}"
    one, other = (_SECRET_TEXT.sub("[hidden]", _json(hidden(each, _SECRET_NAME))) for each in (now, before))
    if one == other or _SECRET_NAME.search(path):
        return f"another value at {path} than before"
    start = max(0, common_length(one, other) - _CONTEXT)
    return f"{_excerpt(one, start)} at {path}, where it had made it with {_excerpt(other, start)}"


def _json(value: Any) -> str:
    return "nothing" if value is _ABSENT else payload.to_json(value).decode()


def _excerpt(text: str, start: int) -> str:
    return "…" * bool(start) + text[start : start + _SHOWN] + "…" * (len(text) > start + _SHOWN)


def shown(input: msgspec.Raw, prompt: str | None = None, secrets: Places = NOWHERE) -> str:
    text = payload.canonical(secrets.shown(input)).decode()
    return text if prompt is None else f'{{"question":{_json(prompt)},"data":{text}}}'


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
