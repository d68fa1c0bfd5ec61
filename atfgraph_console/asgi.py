"""The ASGI application."""

from typing import Any

import django

django.setup(set_prefix=False)

from channels.auth import AuthMiddlewareStack  # noqa: E402
from channels.routing import ProtocolTypeRouter, URLRouter  # noqa: E402
from django.core.handlers.asgi import ASGIHandler  # noqa: E402
from django.urls import path, re_path  # noqa: E402

from runs.api.flow import Flow  # noqa: E402
from runs.api.handler import APIHandler  # noqa: E402
from runs.api.link import Link  # noqa: E402
from runs.api.mcp import mcp  # noqa: E402
from runs.api.metrics import metrics  # noqa: E402
from runs.views.live import LiveUpdates, NoSuchSocket  # noqa: E402


def _paced_by_its_reader(app: Any) -> Any:
    async def paced(scope: Any, receive: Any, send: Any) -> None:
        await app(scope, receive, Flow(send).send)

    return paced


_api, _console = APIHandler(), ASGIHandler()
_endpoints = {"/mcp": mcp, "/metrics": metrics}


async def _http(scope: Any, receive: Any, send: Any) -> None:
    otherwise = _api if scope["path"].startswith(("/api/", "/health")) else _console
    await _endpoints.get(scope["path"].rstrip("/"), otherwise)(scope, receive, send)


_sockets: list[Any] = [
    path("api/v1/link", Link.as_asgi()),
    path("live/", _paced_by_its_reader(AuthMiddlewareStack(LiveUpdates.as_asgi()))),
    re_path("", NoSuchSocket.as_asgi()),
]
application = ProtocolTypeRouter({"http": _paced_by_its_reader(_http), "websocket": URLRouter(_sockets)})
