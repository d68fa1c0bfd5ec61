"""A step that lives only in memory."""

import asyncio
import itertools
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec

from atfgraph.attempt.attempt import Attempt
from atfgraph.local.budgets import Purse
from atfgraph.wire.fields import NULL
from atfgraph.wire.secrets import NO_SECRETS, Secrets
from atfgraph.wire.steps import Event, PathStep, Step, StepSummary
from atfgraph.wire.usage import CallUsage
from atfgraph.wire.waits import BeginWait
from atfgraph.wire.workers import Record

_cursors = itertools.count(1)


@dataclass(eq=False)
class LocalStep:
    facts: PathStep
    key: str
    input: msgspec.Raw
    secrets: Secrets = NO_SECRETS
    attached: bool = True
    wait: BeginWait | None = None
    result: msgspec.Raw = field(default_factory=lambda: NULL)
    execution: Attempt | None = None
    failures: int = 0
    children: dict[str, "LocalStep"] = field(default_factory=dict)
    records: dict[str, Record] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    event_keys: dict[str, int] = field(default_factory=dict)
    usage: list[CallUsage] = field(default_factory=list)
    sent_calls: dict[str, str | None] = field(default_factory=dict)  # Their models, unless they were refused.
    purses: list[Purse] = field(default_factory=list)
    _changed: asyncio.Event = field(default_factory=asyncio.Event)

    def shown(self) -> Step:
        return Step(*(getattr(self.facts, name) for name in StepSummary.__struct_fields__), self.result)  # type: ignore[call-arg]

    def log(self, type: str, **data: Any) -> int:
        body = msgspec.Raw(msgspec.json.encode(data))
        self.events.append(
            Event(
                self.facts.id,
                self.facts.target,
                len(self.events) + 1,
                type,
                self.facts.attempt,
                datetime.now(UTC),
                body,
                next(_cursors),
            )
        )
        self._changed.set()
        self._changed.clear()
        return len(self.events)

    def count(self, key: str, usage: CallUsage) -> int:
        """Count a model call, once, and return the number of its event."""
        if key not in self.event_keys:
            self.usage.append(usage)
            for purse in self.purses:
                purse.charge(usage)
            self.event_keys[key] = self.log("progress", data={"usage": usage})
        return self.event_keys[key]

    async def changed(self) -> None:
        await self._changed.wait()
