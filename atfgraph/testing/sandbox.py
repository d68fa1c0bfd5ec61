"""Run several nodes in a test, with no server and no waiting."""

import asyncio
import copy
import math
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, Self, TypeVar, Unpack, overload

from atfgraph.agent import Agent
from atfgraph.client import RunOptions
from atfgraph.errors import AtfgraphError
from atfgraph.handler import Handler
from atfgraph.local.step import LocalStep
from atfgraph.local.world import World
from atfgraph.replay.timers import Timers
from atfgraph.targets import Target, resolve
from atfgraph.wire import payload, steps
from atfgraph.wire.waits import Approval, Decision

T = TypeVar("T")

_QUIET_TURNS = 30
_STUCK_SECONDS = 1.0


class Sandbox(World):
    """`async with Sandbox(trip.app, fares.app) as box: await box.run("trip.plan", {...})`.

    While the test awaits a result and no handler has anything to do, time jumps to the next sleep's end or deadline.
    With `replay`, a handler is unwound and run again before each of its waits ends, as it would be after parking.
    """

    def __init__(self, *agents: Agent, replay: bool = False) -> None:
        super().__init__(agents)
        self._replays = replay
        self._rule: Callable[[Approval], bool | Decision] | None = None

    async def __aenter__(self) -> Self:
        for agent in self.agents.values():
            agent.definitions()
        return await super().__aenter__()

    def stub(self, target: Target, answer: Any) -> list[dict[str, Any]]:
        """Have `target` return a value, raise an exception, or call a function. Returns the list of its inputs."""
        label, _, name = resolve(target)[0].partition(".")
        agent = self.agents[label] = copy.copy(self.agents.get(label) or Agent(label))
        inputs: list[dict[str, Any]] = []

        async def stubbed(**input: Any) -> Any:
            inputs.append(input)
            if isinstance(answer, BaseException):
                raise answer
            value = answer(**input) if callable(answer) else answer
            return await value if asyncio.iscoroutine(value) else value

        agent.handlers = agent.handlers | {name: Handler(stubbed, "skill", {}, name=name)}
        return inputs

    def decide_all(self, rule: bool | Callable[[Approval], bool | Decision]) -> None:
        """Decide every approval as it is asked for."""
        self._rule = rule if callable(rule) else lambda _: rule

    @overload
    async def run(self, target: Target, input: Any = None, *, returns: type[T], **options: Unpack[RunOptions]) -> T: ...

    @overload
    async def run(self, target: Callable[..., Awaitable[T]], input: Any = None, **options: Unpack[RunOptions]) -> T: ...

    @overload
    async def run(self, target: Callable[..., T], input: Any = None, **options: Unpack[RunOptions]) -> T: ...

    @overload
    async def run(
        self, target: Target, input: Any = None, *, returns: Any = None, **options: Unpack[RunOptions]
    ) -> Any: ...

    async def run(
        self, target: Target, input: Any = None, *, returns: Any = None, **options: Unpack[RunOptions]
    ) -> Any:
        target, returns = resolve(target, None, returns)
        return await (await self.submit(target, input, **options)).result(returns=returns)

    async def approvals(self) -> list[Approval]:
        """Let the handlers get as far as they can, and return the approvals that they are then waiting for."""
        await self.settle()
        return [self._approval(step) for step in self._open("approval")]

    async def decide(self, approval_id: str, approved: bool, comment: str | None = None) -> None:
        self._decide(self.steps[approval_id], Decision(approved, "test", comment))
        await self.settle()

    async def skip(self, seconds: float) -> None:
        """Move time on, ending in their order the waits that fall due."""
        end = self.wall() + seconds
        await self.settle()
        while self.wall() < end:
            self._jump(min(end, self._next_deadline()))
            await self.settle()

    async def settle(self) -> None:
        """Wait until every handler has ended or is waiting."""
        quiet = 0
        while quiet < _QUIET_TURNS:
            quiet = 0 if self.permits.active else quiet + 1
            await asyncio.sleep(0 if quiet else 0.001)
            if self._rule and quiet == _QUIET_TURNS:
                for step in self._open("approval"):
                    verdict = self._rule(self._approval(step))
                    self._decide(step, verdict if isinstance(verdict, Decision) else Decision(verdict, "test"))
                    quiet = 0

    def _decide(self, step: LocalStep, decision: Decision) -> None:
        self.answer(step, payload.encode(decision, "decision"))

    def _open(self, kind: str) -> list[LocalStep]:
        return [step for step in self.deadlines if step.facts.kind == kind and not step.facts.is_finished]

    def _approval(self, step: LocalStep) -> Approval:
        assert step.wait
        facts, asker = step.facts, self.steps[step.wait.step_id].facts
        return Approval(
            facts.id,
            facts.root_id,
            asker.id,
            asker.target,
            step.wait.name,
            step.wait.approvers,
            "pending",
            facts.created_at,
            None,
            None,
            step.input,
        )

    def _jump(self, moment: float) -> None:
        self.skipped_seconds += max(0.0, moment - self.wall())
        self.review()
        for timers in self._timers():
            timers.catch_up()

    def _timers(self) -> Iterator[Timers]:
        """Those of the handlers that are in a durable wait, or whose children are."""
        for step in self.steps.values():
            if (attempt := step.execution) and attempt.awaits_children:
                yield attempt.scheduler.timers

    def _next_deadline(self) -> float:
        """A handler's own timers count only beside a wait, as they may also be timing plain I/O."""
        waits = [at for each, at in self.deadlines.items() if not each.facts.is_finished]
        timers = [each.next_deadline(with_tickers=False) for each in self._timers()] if waits else []
        return min([*waits, *timers], default=math.inf)

    def end(self, step: LocalStep, status: steps.Status, error: steps.StepError | None = None) -> None:
        if self._replays and step.wait and status != "cancelled" and not step.facts.is_finished:
            above = self.steps.get(step.facts.parent_id or "")
            while above and above.execution and not above.facts.is_finished:
                if above.execution.awaits_children:
                    above.execution.scheduler.tape.save()
                above.execution.revoke(is_parked=True)
                self.start(above, is_woken=True)
                above = self.steps.get(above.facts.parent_id or "")
        super().end(step, status, error)

    def _on_get_step(self, request: steps.GetStep) -> Any:
        step = self.steps[request.step_id]

        async def hurried() -> steps.Step:
            loop = asyncio.get_running_loop()
            began = moved_at = loop.time()
            while not step.facts.is_finished and loop.time() - began < request.wait:
                await self.settle()
                soonest = self._next_deadline()
                if step.facts.is_finished:
                    break
                if soonest < math.inf:
                    self._jump(soonest)
                    moved_at = loop.time()
                elif loop.time() - moved_at > _STUCK_SECONDS and (
                    stuck := self._open("approval") + self._open("signal")
                ):
                    wait = stuck[0].wait
                    assert wait
                    raise AtfgraphError(
                        f"The run is waiting for the {wait.kind} {wait.name!r}, which the test has not given.",
                        code="stuck",
                    )
                else:
                    await asyncio.sleep(0.002)
            return self.as_read(step.shown(), whole=request.whole)

        return super()._on_get_step(request) if request.lease_token else hurried
