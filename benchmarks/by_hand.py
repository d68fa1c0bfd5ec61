"""A worker that claims only when it is told to, so that its queue can pile up."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from atfgraph import Client
from atfgraph.wire import operations as ops
from atfgraph.wire.ids import new_id
from atfgraph.wire.nodes import Definition, Options
from atfgraph.wire.operations import Operation
from atfgraph.wire.workers import Claim, RegisterWorker, Renew, Task


class ByHand:
    """Each `serve` begins a new node, whose one capability is `target`."""

    def __init__(self, client: Client) -> None:
        self._client, self._id = client, new_id()
        self.target = ""

    async def serve(self, node: str, **options: Any) -> None:
        self._id, self.target = new_id(), f"{node}.work"
        work = Definition("work", options=Options(timeout_seconds=None, **options))
        await self._client.request(ops.REGISTER_WORKER, RegisterWorker(self._id, node, [work], capacity=50_000))

    async def claim(self, permits: int = 1) -> list[Task]:
        await self._client.request(ops.RENEW, Renew(self._id))
        return (await self._client.request(ops.CLAIM, Claim(self._id, permits))).items

    def under(self, task: Task, operation: Operation[Any, Any], *fields: Any, **options: Any) -> Awaitable[Any]:
        return self._client.request(operation, operation.request(task.step_id, task.lease_token, *fields, **options))

    async def park(self, task: Task, key: str) -> None:
        await self.under(task, ops.BEGIN_WAIT, key=key, kind="signal", name="wake")
        await self.under(task, ops.PARK, [key])

    async def park_and_wake(self, task: Task, times: int) -> None:
        for n in range(times):
            await self.park(task, f"nap-{n}")
            await self._client.handle(task.step_id).signal("wake")
            while not await self._is_awake(task.step_id):
                await asyncio.sleep(0.005)
            (task,) = await self.claim()

    async def _is_awake(self, step_id: str) -> bool:
        waiting_on = (await self._client.handle(step_id).get()).waiting_on
        return waiting_on is not None and waiting_on.reason == "workers_busy"
