"""Let a signed-in user into a page, as a peer of the operations."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, ParamSpec

from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.utils.cache import add_never_cache_headers
from django_htmx.http import HttpResponseClientRefresh

from atfgraph.errors import APIError
from policies.callers import principal_of_user
from policies.orm import on_page_thread
from runs.engine.service import serving
from runs.operations import Peer

P = ParamSpec("P")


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
