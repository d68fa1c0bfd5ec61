"""/metrics, for Prometheus."""

import asyncio

from django.http import HttpRequest, HttpResponse

from atfgraph.errors import AccessDenied, APIError
from policies.orm import on_page_thread
from runs.api.endpoints import with_key
from runs.operations import Peer
from runs.operations.refusals import denied

_one_at_a_time = asyncio.Lock()  # Scrapes queue for the tally's row, and must not each hold a thread meanwhile.


@with_key
async def metrics(request: HttpRequest, peer: Peer) -> HttpResponse:
    if not peer.principal.sees_all_runs:
        error = AccessDenied(
            f"{peer.principal.caller} has the role {peer.principal.role}, and /metrics is about everyone's runs. "
            "Make a key for it with `atfg key create prometheus --role viewer`."
        )
        raise denied(peer, "metrics", error)
    if request.method not in ("GET", "HEAD"):
        raise APIError("/metrics is read with GET.", code="method_not_allowed", status=405)

    def scrape() -> HttpResponse:
        from runs.metrics.exposition import CONTENT_TYPE, exposition  # On this thread, and not as the server starts.

        return HttpResponse(exposition(peer.service.registry), content_type=CONTENT_TYPE)

    async with _one_at_a_time:
        return await on_page_thread(scrape)
