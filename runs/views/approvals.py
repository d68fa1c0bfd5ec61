"""The inbox of approvals."""

from dataclasses import dataclass

from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.views.decorators.http import require_GET

from atfgraph.wire import operations as ops
from atfgraph.wire.waits import Approval, ListApprovals
from runs.operations import Peer, perform
from runs.operations.approvals import may_decide
from runs.views.access import console_view
from runs.views.drawing import page
from runs.views.parameters import number_in
from runs.views.payloads import Payload

_A_PAGE = 20


@dataclass
class Card:
    approval: Approval
    is_mine: bool

    def data(self) -> Payload | None:
        body = bytes(self.approval.data_json)
        return None if body == b"null" else Payload(body, reverse("runs:event", args=[self.approval.id, 1]))


async def approval_cards(peer: Peer, wanted: ListApprovals) -> tuple[list[Card], int | None]:
    found = await perform(peer, ops.LIST_APPROVALS, wanted)
    return [Card(each, may_decide(peer.principal, each.approvers)) for each in found.items], found.next_cursor


@require_GET
@console_view
async def approvals(request: HttpRequest, peer: Peer) -> HttpResponse:
    wanted = ListApprovals(decided="decided" in request.GET, cursor=number_in(request.GET, "after"), limit=_A_PAGE)
    cards, following = await approval_cards(peer, wanted)
    return await page(
        request, "runs/approvals.html", {"cards": cards, "following": following, "decided": wanted.decided}
    )
