"""One run: its path as a tree or a graph, beside the panel of one step."""

import re
from collections import Counter
from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.http import urlencode
from django.views.decorators.http import require_GET

from atfgraph.wire.fields import ID_PATTERN
from atfgraph.wire.secrets import Places
from atfgraph.wire.steps import StepRequest
from atfgraph.wire.waits import ListApprovals
from nodes.models import database_time
from policies.orm import on_page_thread
from runs.engine.reading import no_such_step
from runs.models import Event, Step, Wait
from runs.operations import Peer
from runs.operations.inspection import path_steps, runs_of
from runs.operations.visibility import visible_step
from runs.retries import successors
from runs.views.access import console_view
from runs.views.approvals import approval_cards
from runs.views.drawing import Context, page
from runs.views.graph import graph_of
from runs.views.holdups import holdups
from runs.views.panel import panel_of
from runs.views.parameters import held_ids, number_in
from runs.views.payloads import Payload, beginning
from runs.views.timeline import Timeline
from runs.views.tree import MORE_AT_A_TIME, MOST_OUTLINED, Outline, Row, tally

_MOST_UNFOLDINGS = 20
_BRIEF_BYTES = 100


class Layout:
    """What the reader has unfolded, shut and switched to. It is in the address, so a link shows the same."""

    def __init__(self, request: HttpRequest) -> None:
        self.more = request.GET.getlist("more")[-_MOST_UNFOLDINGS:]
        self.shut = [each for each in request.GET.getlist("shut") if each not in request.GET.getlist("open")]
        self.is_graph = request.GET.get("view") == "graph"
        self.folds = urlencode({"more": self.more, "shut": self.shut}, doseq=True)
        self.query = "".join(f"&{part}" for part in (self.folds, "view=graph" if self.is_graph else "") if part)


@require_GET
@console_view
async def run(request: HttpRequest, peer: Peer, step_id: UUID) -> HttpResponse:
    service, layout = peer.service, Layout(request)
    named, _ = await visible_step(peer, StepRequest(str(step_id)))
    wanted = request.GET.get("step", named.id if named.parent_id else "")
    wanted = wanted if re.match(ID_PATTERN, wanted) else ""
    roots = await runs_of(service, await service.steps.rows([named.root_id]))
    if not roots:
        raise no_such_step(named.root_id)
    root = roots[0]

    def choose() -> tuple[Outline, Any, list[Row]]:
        outline = Outline(root.id, root.status, wanted or root.id)
        selected = outline.entries.get(wanted) or outline.deepest_failure()
        return outline, selected, outline.rows(selected, Counter(layout.more), set(layout.shut), set(held_ids(request)))

    outline, selected, rows = await on_page_thread(choose)
    step_ids = list(dict.fromkeys([row.id for row in rows] + [selected.id]))
    steps = {step.id: step for step in await path_steps(service, await service.steps.rows(step_ids))}
    if len(steps) < len(step_ids):
        raise no_such_step(root.id)  # It has just been erased.
    for step in steps.values():
        if step.kind != "call" and not step.is_finished:
            step.status = "waiting"  # It is stored as queued, but no worker is ever going to take it.
    reasons = await holdups(service, [root, steps[selected.id]])
    cards = [] if root.is_finished else (await approval_cards(peer, ListApprovals(root.id, limit=3)))[0]

    def context() -> Context:
        timeline = Timeline.over(list(steps.values()), database_time())
        waits = Wait.objects.filter(step_id__in=[step.id for step in steps.values() if step.kind != "call"])
        names = {str(each): name for each, name in waits.exclude(kind="sleep").values_list("step_id", "name")}
        about = (
            _inputs_in_brief({each.id: service.registry.secrets(each.target).input for each in steps.values()}) | names
        )
        for row in rows:
            if row.tally is None:
                row.step, row.bars, row.about = steps[row.id], timeline.bars(steps[row.id]), about.get(row.id, "")
        here = f"?step={selected.id}{layout.query}"
        before = number_in(request.GET, "events")
        joined = [each for each in outline.children[selected.parent_id] if selected.join and each.join == selected.join]
        return {
            "root": root,
            "holdup": reasons.get(root.id),
            "retries": Step.objects.filter(retry_of=root.id).order_by("-number").values_list("id", flat=True)[:5],
            "successor": successors([root.id]).get(root.id) if root.is_finished else None,
            "failure_count": len(outline.failures),
            "approvals": cards,
            "rows": rows,
            "marks": timeline.marks,
            "diagram": layout.is_graph and graph_of(rows, layout.query, here),
            "layout": layout,
            "here": here,
            "live_url": reverse("runs:run", args=[root.id]) + here + (f"&events={before}" if before else ""),
            "or_more": "+" if outline.is_cut else "",
            "most_outlined": MOST_OUTLINED,
            "more_at_a_time": MORE_AT_A_TIME,
            "step": steps[selected.id],
            "step_holdup": reasons.get(selected.id),
            "wait_name": names.get(selected.id),
            "joined": tally(joined),
            "panel": panel_of(steps[selected.id], service.registry.secrets(steps[selected.id].target), before),
        }

    return await page(request, "runs/run.html", context)


def _inputs_in_brief(secrets: dict[str, Places]) -> dict[str, str]:
    """`secrets` are by step. They can be found only in the whole of an input."""
    first = Event.objects.filter(sequence=1)
    with_secrets = {step_id for step_id, places in secrets.items() if places}
    inputs = [
        *first.filter(step_id__in=secrets.keys() - with_secrets).values_list(
            "step_id", beginning("body", _BRIEF_BYTES)
        ),
        *first.filter(step_id__in=with_secrets).values_list("step_id", "body"),
    ]
    return {
        str(step_id): Payload(body, secrets=secrets[str(step_id)]).in_brief + ("…" if len(body) >= _BRIEF_BYTES else "")
        for step_id, body in inputs
        if body
    }
