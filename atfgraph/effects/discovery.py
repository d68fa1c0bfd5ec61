"""Find out, from a handler, what its node may call."""

from msgspec.structs import replace

from atfgraph.attempt.attempt import Attempt
from atfgraph.attempt.effect import perform
from atfgraph.attempt.reads import Read
from atfgraph.errors import AccessDenied
from atfgraph.transport.channel import all_items
from atfgraph.wire import operations as ops
from atfgraph.wire.nodes import Capability, ListCapabilities


async def capabilities(attempt: Attempt, request: ListCapabilities) -> list[Capability] | None:
    """Return None if no policy allows it."""

    async def read() -> list[Capability] | None:
        try:
            return await all_items(attempt.host.channel, ops.LIST_CAPABILITIES, replace(request, **attempt.authority))
        except AccessDenied:
            return None

    found: list[Capability] | None = await perform(
        Read(attempt, "discover", request, read, lambda: list[Capability] | None)
    )
    return found
