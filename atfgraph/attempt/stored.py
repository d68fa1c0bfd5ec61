"""Load what the earlier executions of a step left with the server."""

import asyncio
from dataclasses import dataclass, field
from typing import Self

from msgspec.structs import replace

from atfgraph.replay.history import History
from atfgraph.transport.channel import Channel, all_items
from atfgraph.wire import operations as ops
from atfgraph.wire.ids import derived_id
from atfgraph.wire.waits import Child, ListChildren
from atfgraph.wire.workers import FORMAT, ListRecords, Record, Task


@dataclass
class Stored:
    """`children` are by their idempotency keys, which are derived from `step_key`."""

    step_key: str = ""
    format: int = FORMAT
    history: History | None = None
    records: dict[str, Record] = field(default_factory=dict)
    children: dict[str, Child] = field(default_factory=dict)

    @classmethod
    async def load(cls, channel: Channel, task: Task) -> Self:
        stored = cls(task.idempotency_key)
        children = all_items(channel, ops.LIST_CHILDREN, ListChildren(task.step_id, task.lease_token))
        _, listed = await asyncio.gather(stored._load_records(channel, task), children)
        stored.children = {child.idempotency_key: child for child in listed}
        return stored

    async def _load_records(self, channel: Channel, task: Task) -> None:
        request, tapes = ListRecords(task.step_id, task.lease_token), list[Record]()
        while True:
            page = await channel.request(ops.LIST_RECORDS, request)
            self.format = page.format
            for record in page.items:
                tapes.append(record) if record.kind == "tape" else self.records.setdefault(record.key, record)
            if page.next_cursor is None:
                break
            request = replace(request, cursor=page.next_cursor)
        self.history = History(
            [each.value for each in tapes if not each.is_earlier], [each.value for each in tapes if each.is_earlier]
        )

    def child(self, key: str) -> Child | None:
        return self.children.get(derived_id(self.step_key, key)) if self.children else None


NOTHING = Stored()
