"""Let a signed-in user into a page, as a peer of the operations."""

import functools
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Concatenate, ParamSpec, TypeVar

import msgspec
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.utils.cache import add_never_cache_headers
from django_htmx.http import HttpResponseClientRefresh

from atfgraph.errors import APIError
from atfgraph.wire import operations as ops
from atfgraph.wire.fields import ID_PATTERN, Request
from policies.orm import on_page_thread
from policies.sign_in import principal_of_user
from runs.engine.service import serving
from runs.models import QueueEntry
from runs.operations import Peer

P = ParamSpec("P")
Q = TypeVar("Q", bound=Request)
Context = dict[str, Any]

MOST_HELD = 2000
_MOST_APPROVALS_COUNTED = 100


def console_view(
    view: Callable[Concatenate[HttpRequest, Peer, P], Awaitable[HttpResponseBase]],
) -> Callable[..., Any]:
    async def answer(request: HttpRequest, /, *args: P.args, **kwargs: P.kwargs) -> HttpResponseBase:
        is_scripted = "HX-Request" in request.headers
        try:
            principal = await on_page_thread(lambda: principal_of_user(request.user))
            if principal is None:
                return HttpResponseClientRefresh() if is_scripted else redirect_to_login(request.get_full_path())
            request.principal = principal  # type: ignore[attr-defined]
            if "%00" in request.get_full_path():
                raise APIError("This address holds a NUL character, which no name can.")
            return await view(request, Peer(await serving(), principal), *args, **kwargs)
        except APIError as error:
            if is_scripted:
                return HttpResponse(error.message, "text/plain; charset=utf-8", error.status)
            context = {"error": error, "principal": getattr(request, "principal", None)}
            return await on_page_thread(render, request, "refused.html", context, status=error.status)

    @functools.wraps(view)
    async def guarded(request: HttpRequest, /, *args: P.args, **kwargs: P.kwargs) -> HttpResponseBase:
        response = await answer(request, *args, **kwargs)
        add_never_cache_headers(response)
        return response

    return guarded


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
            "approvals_due": QueueEntry.objects.filter(hold="approval")[:_MOST_APPROVALS_COUNTED].count,
        }
        return render(request, template, common | (context() if callable(context) else context), status=status)

    return await on_page_thread(draw)


def checked(kind: type[Q], fields: Mapping[str, Any]) -> Q:
    """Hold what a browser sends to the same limits as a request to the API. An empty field is one left out."""
    try:
        given = {name: value for name, value in fields.items() if value not in ("", None)}
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise APIError(f"That cannot be used: {error}.") from None


def held_ids(request: HttpRequest) -> list[str]:
    """The rows that someone is reading stay on their page, and so must stay up to date."""
    return [each for each in request.headers.get("X-Held", "").split()[:MOST_HELD] if re.match(ID_PATTERN, each)]


def number_in(values: Mapping[str, Any], name: str) -> int | None:
    text = values.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 18 else None
