"""Make, start and end steps in memory."""

import asyncio
import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from atfgraph.attempt.attempt import Attempt as Execution
from atfgraph.attempt.context import variables_for_handlers
from atfgraph.attempt.parking import WarmHandlers
from atfgraph.attempt.permits import Permits
from atfgraph.attempt.threads import Threads
from atfgraph.errors import APIError, ConflictError, NotFound
from atfgraph.invocation import program_for
from atfgraph.local.budgets import Purse
from atfgraph.local.step import LocalStep
from atfgraph.node import Node
from atfgraph.replay.hooks import Hooks
from atfgraph.transport.channel import StepChannel
from atfgraph.wire import payload, workers
from atfgraph.wire.ids import derived_id, new_id
from atfgraph.wire.steps import ENDED_ABOVE, Attempt, PathStep, Status, Step, StepError
from atfgraph.wire.usage import Budget, CallUsage

LIMITS = payload.Limits()
_NEVER_SECONDS = 1e9


class Life:
    """The host of local executions. Capacity is unlimited, and retries have no backoff."""

    def __init__(self, agents: Iterable[Node]) -> None:
        self.agents = {member.node_id: member for agent in agents for member in agent.team()}
        self.steps: dict[str, LocalStep] = {}
        self.permits = Permits(sys.maxsize, sys.maxsize)
        self.threads = Threads()
        self.warm = WarmHandlers(_NEVER_SECONDS, sys.maxsize)
        self.variables = variables_for_handlers()
        self.skipped_seconds = 0.0

    @property
    def hooks(self) -> Hooks:
        return Hooks.of(asyncio.get_running_loop())

    def wall(self) -> float:
        return time.time() + self.skipped_seconds

    def now(self) -> datetime:
        return datetime.fromtimestamp(self.wall(), UTC)

    @property
    def channel(self) -> StepChannel:
        raise NotImplementedError

    def forget(self, attempt: Execution) -> None:
        pass

    def clock_changed(self) -> None:
        pass

    def agent_for(self, target: str) -> Node:
        if agent := self.agents.get(target.partition(".")[0]):
            return agent
        raise NotFound(
            f'"{target}" cannot be called without a server: only {", ".join(self.agents)} can be reached here.',
            code="unknown_target",
        )

    def add(self, target: str, input: msgspec.Raw, parent: LocalStep | None, key: str) -> LocalStep:
        LIMITS.check(input, "input")
        step_id, above = new_id(), parent and parent.facts
        if above and above.depth >= LIMITS.depth:
            raise APIError(f"This call would pass the path depth limit of {LIMITS.depth:,}.", code="path_too_deep")
        facts = PathStep(
            id=step_id,
            root_id=above.root_id if above else step_id,
            parent_id=above.id if above else None,
            target=target,
            version="",
            status="queued",
            attempt=0,
            max_attempts=1,
            caller=f"node:{above.target.partition('.')[0]}" if above else "local",
            owner="local",
            session_id=above.session_id if above else None,
            priority=0,
            labels=None,
            cancel_requested=False,
            created_at=self.now(),
            started_at=self.now(),
            finished_at=None,
            depth=above.depth + 1 if above else 0,
        )
        step = self.steps[step_id] = LocalStep(facts, derived_id(parent.key, key) if parent else step_id, input)
        if parent:
            parent.children[key], step.purses = step, list(parent.purses)
        if "." in target:  # It is not a wait.
            step.secrets = self.agent_for(target).handler_for(target).signature.secrets
        step.log("queued", input=step.secrets.input.shown(input))
        return step

    def add_call(
        self,
        target: str,
        input: msgspec.Raw,
        parent: LocalStep | None,
        key: str,
        version: str | None = None,
        budget: Budget | None = None,
    ) -> LocalStep:
        agent = self.agent_for(target)
        options = agent.handler_for(target).options
        if version not in (None, agent.version):
            raise NotFound.unknown_version(target, version, [agent.version])
        payload.require_object(input)
        if parent:
            Purse.spend(parent.purses, target, is_model_call=False)
        step = self.add(target, input, parent, key)
        step.facts.version, step.facts.max_attempts = agent.version, options.max_attempts
        if budget or options.budget:
            step.purses.append(Purse((budget or Budget()).within(options.budget)))
        return step

    def start(self, step: LocalStep, *, is_woken: bool = False) -> None:
        facts = step.facts
        agent = self.agent_for(facts.target)
        if not is_woken:
            facts.status, facts.attempt = "running", facts.attempt + 1
            facts.attempts.append(Attempt(facts.attempt, "local", self.now()))
            step.log("started", attempt=facts.attempt)
        task = workers.Task(
            step_id=facts.id,
            lease_token=new_id(),
            target=facts.target,
            root_id=facts.root_id,
            parent_id=facts.parent_id,
            session_id=facts.session_id,
            caller=facts.caller,
            idempotency_key=step.key,
            depth=facts.depth,
            attempt=facts.attempt,
            replay=is_woken or facts.attempt > 1,
            timeout_seconds=agent.handler_for(facts.target).options.timeout_seconds,
            input=step.input,
            woken=is_woken,
            has_budget=bool(step.purses),
            generation=step.failures,
        )
        step.execution = Execution(self, program_for(agent, facts.target), task)
        self.permits.admit(step.execution)

    def retry(self, step: LocalStep, error: StepError) -> None:
        """Begin a new generation."""
        self._end_attempt(step, "failed", error)
        step.log("requeued", attempt=step.facts.attempt, error=error)
        step.children = {key: child for key, child in step.children.items() if child.facts.error is None}
        kept = (each for each in step.records.values() if each.is_earlier or each.kind == "tape")
        step.records = {each.key: msgspec.structs.replace(each, is_earlier=True) for each in kept}
        step.event_keys.clear()
        self.start(step)

    def end(self, step: LocalStep, status: Status, error: StepError | None = None) -> None:
        doomed = [
            each
            for child in step.children.values()
            if status != "completed" or (child.attached and child.facts.status != "completed")
            for each in self.subtree(child)
        ]
        self._finish(step, status, error)
        reason = StepError(
            "cancelled", f"Cancelled along with {step.facts.target}.", details={ENDED_ABOVE: step.facts.id}
        )
        for each in doomed:
            self._finish(each, "cancelled", reason)

    def subtree(self, step: LocalStep) -> Iterator[LocalStep]:
        if not step.children and not step.failures:
            yield step
            return
        within = {step.facts.parent_id: False, step.facts.id: True}
        for each in list(self.steps.values()):  # Parents come before their children.
            if each is step or within.get(each.facts.parent_id):
                within[each.facts.id] = True
                yield each

    def _finish(self, step: LocalStep, status: Status, error: StepError | None) -> None:
        facts = step.facts
        if not facts.is_finished:
            facts.status, facts.error, facts.finished_at = status, error, self.now()
            facts.cancel_requested = status == "cancelled"
            self._end_attempt(step, status, error)
            step.log(status, **({"error": error} if error else {"result": step.secrets.result.shown(step.result)}))
            if step.execution and status == "cancelled":
                step.execution.revoke()

    def _end_attempt(self, step: LocalStep, outcome: str, error: StepError | None) -> None:
        for key, model in step.sent_calls.items():
            if model:
                step.count(key, CallUsage(model, cut_off=True))
        step.sent_calls.clear()
        for attempt in step.facts.attempts[-1:]:
            attempt.finished_at, attempt.outcome, attempt.error = self.now(), outcome, error

    def held(self, request: workers.LeaseRequest) -> LocalStep:
        step = self.steps[request.step_id]
        if step.facts.is_finished or not step.execution or step.execution.task.lease_token != request.lease_token:
            raise ConflictError(f"This attempt at step {request.step_id} has ended.", code="step_ended")
        return step

    async def until(self, step: LocalStep, condition: Callable[[], object], seconds: float | None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await step.changed()

    def when_finished(self, step: LocalStep, seconds: float) -> Any:
        async def answer() -> Step:
            await self.until(step, lambda: step.facts.is_finished, seconds)
            return step.shown()

        return answer
