"""Gather what one step's panel shows."""

from typing import Any

import msgspec
from django.db.models import QuerySet
from django.urls import reverse

from atfgraph.wire.secrets import Secrets
from atfgraph.wire.steps import PathStep
from nodes.models import Worker
from runs.engine.payloads import is_reference
from runs.models import Event, GuardrailFailure, ModelCall, Record
from runs.views.drawing import Context
from runs.views.memory import items_in
from runs.views.payloads import Payload, beginning, payload_of

_MOST_EVENTS, _MOST_TOKEN_EVENTS, _MOST_CALLS, _MOST_ATTEMPTS = 50, 2000, 20, 20
_NOTE = b'{"note":'


def model_replies(step_id: Any) -> QuerySet[Record]:
    """A reply that is held for output guardrails may be just what they refuse, so it waits for its step to complete."""
    records = Record.objects.filter(step_id=step_id)
    passed = records.filter(kind="held_model", step__state="completed")
    return records.filter(kind="model") | passed


def _read(body: Any, kind: Any) -> Any:
    """A worker may send any JSON at all, and what is not as expected is left to be shown as JSON."""
    try:
        return None if is_reference(body) else msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, RecursionError):
        return None


class _Note(msgspec.Struct):
    note: str
    tags: list[str] = []


class _ToolCall(msgspec.Struct):
    name: str = ""
    arguments: str = ""


class _Reply(msgspec.Struct):
    text: str = ""
    tool_calls: list[_ToolCall] = []


class _Exchange(msgspec.Struct):
    prompt: str
    reply: _Reply | None = None
    error: dict[str, Any] | None = None


def panel_of(step: PathStep, secrets: Secrets, before: int | None) -> Context:
    log = Event.objects.filter(step_id=step.id).order_by("-sequence")
    events = list(log.filter(sequence__lt=before or 2**31 - 1).exclude(type="token")[: _MOST_EVENTS + 1])
    ends = {event.type: payload_of(event, secrets) for event in log.filter(sequence=1).union(log[:1], all=True)}
    notes = log.alias(start=beginning("body", len(_NOTE))).filter(start=_NOTE, type="progress")
    tokens = list(log.filter(type="token", attempt=step.attempt).values_list("body", flat=True)[:_MOST_TOKEN_EVENTS])
    attempts = step.attempts[-_MOST_ATTEMPTS:]
    workers = Worker.objects.filter(id__in=[each.worker_id for each in attempts if each.worker_id])
    names = {str(worker_id): name for worker_id, name in workers.values_list("id", "name")}
    return {
        "input": ends.get("queued"),
        "result": ends.get("completed"),
        "attempts": [(each, names.get(each.worker_id or "")) for each in attempts],
        "events": [(each, each.body and payload_of(each, secrets)) for each in reversed(events[:_MOST_EVENTS])],
        "earlier": events[_MOST_EVENTS - 1].sequence if len(events) > _MOST_EVENTS else None,
        "notes": [(each, note) for each in list(notes[:_MOST_EVENTS])[::-1] if (note := _read(each.body, _Note))],
        "streamed": "".join(_read(body, str) or "…" for body in reversed(tokens)),
        "refusals": GuardrailFailure.objects.filter(step_id=step.id),
        "memory": [] if step.parent_id else items_in(f"run:{step.id}"),
        **_model_calls(step),
    }


def _model_calls(step: PathStep) -> Context:
    calls = ModelCall.objects.filter(root_id=step.root_id, step_id=step.id).order_by("-at")
    replies = list(model_replies(step.id).order_by("-id")[:_MOST_CALLS])
    return {
        "calls": list(calls[:_MOST_CALLS])[::-1],
        "exchanges": [
            (each.pk, _read(each.body, _Exchange), Payload(each.body, reverse("runs:reply", args=[step.id, each.pk])))
            for each in reversed(replies)
        ],
    }
