"""How an agent calls targets. In a handler each call is a child step; elsewhere it starts a run."""

from collections.abc import Iterable, Sequence
from typing import Any, Unpack

import msgspec

from atfgraph.agent.node import Node
from atfgraph.client import RunOptions
from atfgraph.context import on_handlers_loop, running
from atfgraph.errors import AccessDenied, AtfgraphError
from atfgraph.handle import Handle, result_of
from atfgraph.joins.join import Call, join
from atfgraph.joins.outcomes import Joined
from atfgraph.joins.policy import JoinPolicy, PolicySpec
from atfgraph.runtime.children import call_child, child_request, submit_child
from atfgraph.transport.channel import all_items
from atfgraph.wire import operations as ops
from atfgraph.wire import payload
from atfgraph.wire.nodes import Capability, ListCapabilities


class Calling(Node):
    async def traverse(self, target: str, /, **input: Any) -> Any:
        """Call `target` with the keywords as its input, and return its result.

        A child started this way is cancelled if the handler's step ends first.
        """
        return await self.call_with(target, input)

    call = traverse

    @on_handlers_loop
    async def call_with(self, target: str, input: Any = None, version: str | None = None) -> Any:
        """`traverse`, with the input as one value and a choice of version."""
        execution = running.get()
        if execution is None:
            return await self.client.traverse(self.target_for(target), input, version=version)
        return result_of(await call_child(execution, child_request(execution, self.target_for(target), input, version)))

    @on_handlers_loop
    async def submit(
        self, target: str, input: Any = None, *, key: str | None = None, **options: Unpack[RunOptions]
    ) -> Handle:
        """Start `target` and return its handle. A child started this way runs on if its parent completes.

        `key` names the call: the same key in the same step always means the same child.
        """
        execution = running.get()
        key = options.pop("idempotency_key", key) or key
        if execution is None:
            options["idempotency_key"] = key
            return await self.client.submit(self.target_for(target), input, **options)
        request = child_request(execution, self.target_for(target), input, options.pop("version", None), key)
        request.attached, request.priority, request.delay = (
            False,
            options.pop("priority", None),
            options.pop("delay", None),
        )
        if given := [name for name, value in options.items() if value is not None]:
            raise AtfgraphError(f"Only a run can be given {given[0]}, and this call is a child.", code="bad_option")
        return await submit_child(execution, request)

    @on_handlers_loop
    async def join(
        self,
        calls: Iterable[str | Sequence[Any]],
        policy: PolicySpec = "all_required",
        *,
        min_success: int | None = None,
        max_concurrent: int | None = None,
        timeout: float | None = None,
    ) -> Joined:
        """Make the calls, each `(target, input)`, and return as soon as the policy's outcome is certain.

        Calls that are still running are then cancelled. If the policy cannot be met, this raises `JoinFailed`.
        """
        resolved = [call._replace(target=self.target_for(call.target)) for call in map(Call.of, calls)]
        return await join(lambda: self.client, resolved, JoinPolicy.of(policy, min_success), max_concurrent, timeout)

    async def discover(self, pattern: str = "*", tags: Sequence[str] = ()) -> list[Capability]:
        """Return what this node may call whose target matches the glob `pattern` and that has all of `tags`."""
        return await self._capabilities(ListCapabilities(pattern=pattern, tags=list(tags or ()))) or []

    async def describe(self, target: str, version: str | None = None) -> Capability:
        """Return the capability that a call of `target` would reach."""
        target = self.target_for(target)
        found = await self._capabilities(ListCapabilities(pattern=target, exact=True))
        if found is None:
            raise AccessDenied(f"No policy lets this caller call {target}.")
        return Capability.chosen(found, version, self.version if target.partition(".")[0] == self.node_id else None)

    @on_handlers_loop
    async def _capabilities(self, request: ListCapabilities) -> list[Capability] | None:
        execution = running.get()
        if execution is None:
            return await all_items(self.client.channel(), ops.LIST_CAPABILITIES, request)

        async def read() -> msgspec.Raw:
            asked = msgspec.structs.replace(request, **execution.authority)
            try:
                return payload.encode(
                    await all_items(execution.host.channel, ops.LIST_CAPABILITIES, asked), "discovery"
                )
            except AccessDenied:
                return payload.encode(None, "discovery")

        key = execution.journal.key(b"discover", payload.to_json(request))
        return msgspec.json.decode(await execution.recorded(key, "outcome", read), type=list[Capability] | None)
