"""Draw a page of the Console."""

from collections.abc import Callable
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from atfgraph.wire import operations as ops
from policies.orm import on_page_thread

Context = dict[str, Any]


async def page(
    request: HttpRequest, template: str, context: Context | Callable[[], Context], status: int = 200
) -> HttpResponse:
    """Rendered on a thread, as the event loop also runs the engine. A function may read its context there too."""
    principal = request.principal  # type: ignore[attr-defined]

    def draw() -> HttpResponse:
        common = {
            "principal": principal,
            "may_act": principal.role in ops.CANCEL.roles,
            "section": request.path.split("/")[1],
            "live_url": request.get_full_path(),
            "is_refresh": "X-Refresh" in request.headers,
        }
        return render(request, template, common | (context() if callable(context) else context), status=status)

    return await on_page_thread(draw)
