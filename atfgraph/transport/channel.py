"""What handles and handlers need of a server, real or in process."""

import asyncio
import math
from typing import Any, Protocol

from msgspec.structs import replace

from atfgraph.wire.operations import A, Operation, Q


class Channel(Protocol):
    def request(self, operation: Operation[Q, A], body: Q, /) -> asyncio.Future[A]: ...


class StepChannel(Channel, Protocol):
    def notify(self, operation: Operation[Q, A], body: Q, /) -> None:
        """Send a request whose answer no one needs."""


async def all_items(
    channel: Channel, operation: Operation[Any, Any], request: Any, most: float = math.inf
) -> list[Any]:
    """Follow a list's cursor to its end, or until there are `most` items."""
    items: list[Any] = []
    while True:
        page = await channel.request(operation, request)
        items += page.items
        if len(items) >= most:
            return items[: int(most)]
        if page.next_cursor is None:
            return items
        request = replace(request, cursor=page.next_cursor)
