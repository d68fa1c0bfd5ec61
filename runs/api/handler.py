"""Serve the API's requests without the Console's middleware, each piece of which would cost a visit to a thread."""

import asyncio
from typing import Any

from django.core.exceptions import RequestAborted
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.exception import convert_exception_to_response


class APIHandler(ASGIHandler):
    """It also sends no request signals, whose only work is on connections that these views never open."""

    def load_middleware(self, is_async: bool = True) -> None:
        self._view_middleware: list[Any] = []
        self._template_response_middleware: list[Any] = []
        self._exception_middleware: list[Any] = []
        self._respond: Any = convert_exception_to_response(self._get_response_async)  # type: ignore[attr-defined]

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            body = await self.read_body(receive)
        except RequestAborted:
            return

        async def respond() -> None:
            request, refusal = self.create_request(scope, body)
            await self.send_response(refusal or await self._respond(request), send)

        with body:
            responding, leaving = asyncio.ensure_future(respond()), asyncio.ensure_future(receive())
            try:
                await asyncio.wait([responding, leaving], return_when=asyncio.FIRST_COMPLETED)
                if responding.done():
                    responding.result()
            finally:
                responding.cancel()
                leaving.cancel()
