"""Answer MCP requests: each call of a tool is a durable run."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

import mcp.types as types
from mcp.server import Server, ServerRequestContext
from mcp.shared.exceptions import MCPError

from atfgraph import __version__
from atfgraph.ai.tools import as_text
from atfgraph.errors import AtfgraphError
from atfgraph.handle import Handle
from atfgraph.mcp.caller import Caller
from atfgraph.mcp.tools import tools_of
from atfgraph.wire.steps import Event
from atfgraph.wording import first_line

Context = ServerRequestContext[Any, Any]

RUN_ID = "atfgraph/run_id"
_REASON_SECONDS = 5  # Clients restart their timeout at each notification, so a long wait must not be a silent one.


class ToolServer:
    """Only a cancellation ends a run. A client or a server that goes away leaves it running."""

    def __init__(self, caller_of: Callable[[Context], Caller]) -> None:
        self._caller_of = caller_of
        self._cancellations: set[asyncio.Task[None]] = set()
        self.server: Server[Any] = Server(
            "atfgraph",
            version=__version__,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            get_tool_input_schema=lambda name: None,  # No argument is also a header, so there is none to check.
        )
        self.server.add_notification_handler(
            "notifications/cancelled", types.CancelledNotificationParams, self._cancelled
        )

    def cancel(self, caller: Caller, request_id: object) -> None:
        """In a task of its own, which outlives the message that asked for it."""

        async def cancel() -> None:
            with contextlib.suppress(AtfgraphError):  # A notification has no reply to carry it.
                await caller.cancel(request_id)

        self._cancellations.add(task := asyncio.create_task(cancel()))
        task.add_done_callback(self._cancellations.discard)

    async def finish_cancelling(self) -> None:
        await asyncio.gather(*self._cancellations)

    async def _cancelled(self, context: Context, params: types.CancelledNotificationParams) -> None:
        self.cancel(self._caller_of(context), params.request_id)

    async def _list_tools(self, context: Context, _: object) -> types.ListToolsResult:
        try:
            tools = await tools_of(self._caller_of(context))
        except AtfgraphError as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=name,
                    title=each.target,
                    description=each.description or None,
                    input_schema=each.input_schema | {"type": "object"},
                )
                for name, each in tools.items()
            ]
        )

    async def _call_tool(self, context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        caller, handle = self._caller_of(context), None
        meta: dict[str, Any] = dict(context.meta or {})
        try:
            tool = (await tools_of(caller)).get(params.name)
            if tool is None:
                raise MCPError(
                    types.INVALID_PARAMS, f"This key has no tool named {params.name[:100]!r}. List the tools again."
                )
            handle = await caller.start(
                context.request_id, tool.target, params.arguments or {}, meta.get("traceparent")
            )
            if meta.get("progress_token") is not None:
                await _report_progress(context, handle)
            return _reply(await handle.result(), handle)
        except AtfgraphError as error:
            run = f" (run {handle.id})" if handle else ""
            return _reply(f"Error ({error.code}): {error}{run}", handle, is_error=True)
        except asyncio.CancelledError:
            if caller.has_withdrawn():
                self.cancel(caller, context.request_id)
            raise


def _reply(value: Any, handle: Handle | None, *, is_error: bool = False) -> types.CallToolResult:
    reply = types.CallToolResult(content=[types.TextContent(text=as_text(value))], is_error=is_error)
    if isinstance(value, dict):
        reply.structured_content = value
    if handle:
        reply.meta = {RUN_ID: handle.id}
    return reply


async def _report_progress(context: Context, handle: Handle) -> None:
    """Until the run ends. The number only counts the notifications, as a run's size is not known ahead."""
    events, count = handle.events(subtree=True), 0
    following = asyncio.ensure_future(anext(events, None))
    message: str | None = f"Run {handle.id}"
    try:
        while True:
            if message:
                await context.session.report_progress(count := count + 1, message=first_line(message, 500))
            if not (await asyncio.wait([following], timeout=_REASON_SECONDS))[0]:
                message = str((await handle.why())[-1].waiting_on or "Running.")
            elif event := following.result():
                message, following = _news(event), asyncio.ensure_future(anext(events, None))
            else:
                return
    finally:
        following.cancel()


def _news(event: Event) -> str | None:
    if event.type not in ("progress", "requeued") or not (data := event.data):  # Empty where the key may not see it.
        return None
    if event.type == "requeued":
        return f"{event.target}: attempt {event.attempt} ended, and it is queued again."
    said = data["data"]
    return f"{event.target}: {as_text(said.get('note', said) if isinstance(said, dict) else said)}"
