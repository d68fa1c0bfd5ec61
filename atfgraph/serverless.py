"""An ordinary worker that is woken by a ping, drains its node's queue, and goes back to sleep."""

import asyncio
import base64
import functools
import json
import os
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from atfgraph import logs
from atfgraph.errors import AtfgraphError
from atfgraph.node import Node
from atfgraph.wire import pings

_LONGEST_PING = 4096


class ServerlessHost:
    """Module-level limiters and caches last from one warm call to the next.

    Steps that are unfinished shortly before `max_seconds` are handed back, at no cost to their budgets, unless
    they get no further from one invocation to the next. `secret` (default: ATFGRAPH_WAKE_SECRET) is what
    `atfg wake` printed.
    """

    def __init__(self, app: Node, max_seconds: float = 50, *, secret: str | None = None) -> None:
        if not max_seconds > 0:
            raise AtfgraphError("max_seconds must be above 0.", code="bad_option")
        self.app = app
        self.max_seconds = max_seconds
        self._secret = secret
        self._is_set_up = False
        self._draining: asyncio.Task[int] | None = None

        async def asgi(scope: Any, receive: Any, send: Any) -> None:
            await self._serve(scope, receive, send)

        self.asgi = asgi  # A plain function: servers take a bound method for an ASGI 2 application.

    async def drain(self, max_seconds: float | None = None) -> int:
        """Run steps until there are none or the time is up, and return how many were claimed."""
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain(min(self.max_seconds, max_seconds or self.max_seconds)))
        return await asyncio.shield(self._draining)

    async def _drain(self, seconds: float) -> int:
        from atfgraph.trace_export import export_traces, flush_traces
        from atfgraph.worker.worker import Worker, drain

        loop = asyncio.get_running_loop()
        ends_at = loop.time() + seconds
        if not self._is_set_up:  # Not on import: the module may set up its own, or be served by `atfg worker`.
            logs.set_up()
            export_traces(self.app.node_id)
            self._is_set_up = True
        # No new claims in the last third, and what still runs is handed back with time to spare for saying so.
        spare = min(2.5, seconds / 5)
        grace = min(10, seconds / 3 - spare)
        workers = [Worker(agent, grace_seconds=grace) for agent in self.app.team()]
        timers = [loop.call_at(ends_at - spare - grace, worker.end_invocation) for worker in workers]
        try:
            await drain(workers[:1], workers[1:])
        finally:
            for timer in timers:
                timer.cancel()
            # The process may be frozen as soon as it has answered.
            await flush_traces(ends_at - spare / 4 - loop.time())
        return sum(worker.accepted for worker in workers)

    async def _answer(self, body: bytes, signature: str, max_seconds: float | None = None) -> tuple[int, str]:
        secret = self._secret or os.environ.get("ATFGRAPH_WAKE_SECRET")
        if not secret:
            return 500, json.dumps({"error": "Set ATFGRAPH_WAKE_SECRET to what `atfg wake` printed."})
        if not pings.is_genuine(secret, body, signature):
            return 401, json.dumps({"error": "The signature is wrong or stale."})
        return 200, json.dumps({"claimed": await self.drain(max_seconds)})

    async def _serve(
        self, scope: Any, receive: Callable[[], Awaitable[Any]], send: Callable[[Any], Awaitable[None]]
    ) -> None:
        if scope["type"] == "lifespan":
            for _ in ("startup", "shutdown"):
                await send({"type": f"{(await receive())['type']}.complete"})
        if scope["type"] != "http":
            return
        body, message = b"", {"more_body": True}
        while message.get("more_body") and len(body) < _LONGEST_PING:
            body += (message := await receive()).get("body", b"")
        signature = dict(scope["headers"]).get(pings.HEADER.lower().encode(), b"").decode("latin-1")
        status, text = await self._answer(body, signature)
        await send(
            {"type": "http.response.start", "status": status, "headers": [(b"content-type", b"application/json")]}
        )
        await send({"type": "http.response.body", "body": text.encode()})

    @functools.cached_property
    def _runner(self) -> asyncio.Runner:
        return asyncio.Runner()

    def lambda_handler(self, event: Mapping[str, Any], context: Any = None) -> dict[str, Any]:
        """For a function URL or API Gateway. Any other event came through IAM, and needs no signature."""
        seconds = context.get_remaining_time_in_millis() / 1000 if context else None
        if "headers" not in event and "requestContext" not in event:
            return {"claimed": self._runner.run(self.drain(seconds))}
        text = event.get("body") or ""
        body = base64.b64decode(text) if event.get("isBase64Encoded") else text.encode()
        signature = {name.lower(): value for name, value in (event.get("headers") or {}).items()}.get(
            pings.HEADER.lower(), ""
        )
        status, text = self._runner.run(self._answer(body, signature, seconds))
        return {"statusCode": status, "headers": {"content-type": "application/json"}, "body": text}
