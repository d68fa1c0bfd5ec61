"""Hold a woken handler to the calls that it made before it was parked, and answer those that have completed."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

import msgspec

from atfgraph.errors import HandlerError
from atfgraph.runtime.idleness import is_idle, live_tasks
from atfgraph.transport.channel import all_items
from atfgraph.wire import operations as ops
from atfgraph.wire.ids import derived_id
from atfgraph.wire.steps import ListEvents, Step
from atfgraph.wire.waits import Child, ListChildren
from atfgraph.wording import first_line

if TYPE_CHECKING:
    from atfgraph.runtime.execution import Execution

MODEL = "the model"
_IDLE_SECONDS, _BUSY_SECONDS = 2.0, 30.0


class _Prompted(msgspec.Struct):
    prompt: str = ""


class Expectations:
    def __init__(self, execution: "Execution", children: list[Child]) -> None:
        self._execution = execution
        self._unmade: defaultdict[str, dict[str, Child | str]] = defaultdict(dict)  # By target; a prompt for the model.
        self._held: set[object] = set()
        self._outcomes = {child.idempotency_key: child.outcome for child in children if child.outcome}
        for child in children:
            if child.expected:
                self._unmade[child.target][child.idempotency_key] = child
        for record in execution.journal.model_calls:
            if record.key not in execution.journal.given_up:  # A replay may give it up before it has begun.
                self._unmade[MODEL][self._name(record.key)] = msgspec.json.decode(record.value, type=_Prompted).prompt

    @classmethod
    async def load(cls, execution: "Execution") -> "Expectations":
        request = ListChildren(execution.task.step_id, execution.task.lease_token)
        return cls(execution, await all_items(execution.host.channel, ops.LIST_CHILDREN, request))

    def _name(self, key: str) -> str:
        return derived_id(self._execution.task.idempotency_key, key)

    def recall(self, key: str) -> asyncio.Future[Step] | None:
        """Stand in for the server's reply, which would come no sooner than the next turn of the loop."""
        if not self._outcomes or (outcome := self._outcomes.pop(self._name(key), None)) is None:
            return None
        reply: asyncio.Future[Step] = self._execution.loop.create_future()
        self._execution.loop.call_soon(lambda: None if reply.done() else reply.set_result(outcome))
        return reply

    def waive(self, calls: Iterable[tuple[str, str]]) -> None:
        """These targets and keys are accounted for."""
        for target, key in calls:
            self._unmade[target].pop(self._name(key), None)

    async def meet(self, target: str, key: str, input: str) -> str:
        """Return the key to make a call under, unless it stands in the place of an earlier one that it differs from."""
        unmade = self._unmade[target]
        if unmade.pop(self._name(key), None) is not None or not unmade:
            return key
        await self._until_other_branches_have_come(unmade)
        if not unmade:
            return key
        earlier = unmade[name := next(iter(unmade))]
        if isinstance(earlier, Child) and target == "sleep" and earlier.wait_key:
            del unmade[name]
            return earlier.wait_key  # A length worked out from the time of day differs, and means the same sleep.
        before = earlier if isinstance(earlier, str) else await self._input_of(earlier)
        raise HandlerError(
            f"After its wait, this handler called {target} with {first_line(input, 600)}, where it had called it "
            f"with {first_line(before, 600)}. Code outside children and app.once runs again on waking, so get values "
            "that can change, such as times and random ids, through app.once.",
            code="replay_diverged",
        )

    async def _until_other_branches_have_come(self, unmade: dict[str, Child | str]) -> None:
        execution = self._execution
        while unmade and len(live_tasks(execution)) > 1:
            me, quiet = asyncio.current_task(), execution.loop.time() - execution.stirred_at
            self._held.add(me)
            if quiet > _BUSY_SECONDS or (
                quiet > _IDLE_SECONDS and is_idle(execution, self._held | execution.waiters.keys())
            ):
                return
            await asyncio.sleep(0.02)

    async def _input_of(self, child: Child) -> str:
        page = await self._execution.host.channel.request(
            ops.LIST_EVENTS, ListEvents(child.id, **self._execution.authority)
        )
        given = msgspec.json.encode(page.items[0].data["input"]).decode()
        return given if child.prompt is None else f"{child.prompt!r} {given}"
