"""The runs of one MCP client."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from atfgraph import tracing
from atfgraph.handle import Handle
from atfgraph.transport.channel import Channel
from atfgraph.wire import operations as ops
from atfgraph.wire import payload
from atfgraph.wire.access import Greeting
from atfgraph.wire.ids import new_id
from atfgraph.wire.steps import ListRuns, Submit

_LABEL = "mcp"
_PAUSES = (0, 0.05, 0.2, 0.75, 2)  # A cancellation can overtake the commit of the run that it is for.


@dataclass(slots=True)
class Caller:
    """A run is labelled with its request, so a cancellation finds it from any server, with nothing kept in memory."""

    channel: Channel
    session: str  # Clients that share a key number their requests alike.
    pattern: str = "*"
    has_withdrawn: Callable[[], bool] = lambda: False  # Where closing a request is how it is cancelled.

    async def start(self, request_id: object, target: str, input: dict[str, Any], traceparent: object) -> Handle:
        if tracing.is_on():
            traceparent = tracing.submitted(target)
        request = Submit(
            target,
            payload.write(input, "input"),
            labels={_LABEL: self._name(request_id)},
            trace=traceparent if isinstance(traceparent, str) and tracing.is_traceparent(traceparent) else None,
            request_id=new_id(),
        )
        return Handle(lambda: self.channel, (await self.channel.request(ops.SUBMIT, request)).id)

    async def cancel(self, request_id: object) -> None:
        owner = (await self.channel.request(ops.HELLO, Greeting())).caller
        search = ListRuns(owner=owner, label=[f"{_LABEL}={self._name(request_id)}"], limit=1)
        for pause in _PAUSES:
            await asyncio.sleep(pause)
            for run in (await self.channel.request(ops.LIST_RUNS, search)).items:
                if not run.is_finished:
                    await Handle(lambda: self.channel, run.id).cancel("its MCP request was cancelled.")
                return

    def _name(self, request_id: object) -> str:
        return ascii(f"{self.session}/{request_id}")[1:-1][:200]
