"""Stand in for the server, so that a local call runs the very code that a worker would."""

import asyncio
import contextvars
import inspect
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, Self, Unpack

import msgspec

from atfgraph.client import RunOptions
from atfgraph.errors import APIError, AtfgraphError
from atfgraph.handle import Handle, result_json_of
from atfgraph.local import memory
from atfgraph.local.budgets import Purse
from atfgraph.local.life import LIMITS
from atfgraph.local.waits import Waits
from atfgraph.node import Node
from atfgraph.targets import Target, resolve, result_reader
from atfgraph.wire import nodes, payload, steps, workers
from atfgraph.wire import operations as ops
from atfgraph.wire.fields import Done
from atfgraph.wire.ids import new_id
from atfgraph.wire.memory import ADDITIONS, ListMemory, MemoryKeys, Remembered, UseMemory
from atfgraph.wire.operations import A, Operation, Q
from atfgraph.wire.steps import StepError
from atfgraph.wire.usage import Usage


class World(Waits):
    """Each `_on_…` method is an operation. It returns its reply, or an async function that does."""

    def __init__(self, agents: Iterable[Node], *, memory: dict[tuple[str, str], Any] | None = None) -> None:
        super().__init__(agents)
        self.memory = {} if memory is None else memory
        self._answering: set[asyncio.Future[Any]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for step in self.steps.values():
            self._finish(step, "cancelled", StepError("cancelled", "The local call is over."))
        self.review()
        if runners := [
            each.execution.runner for each in self.steps.values() if each.execution and each.execution.runner
        ]:
            await asyncio.wait(runners, timeout=1)
        self.threads.close()
        for scope, key in [place for place in self.memory if place[0].removeprefix("run:") in self.steps]:
            del self.memory[scope, key]

    async def call(self, target: str, returns: Any, input: Any) -> Any:
        """Run `target` once, and raise what its handler raised."""
        read = result_reader(target, returns)
        step = self.add_call(target, payload.write(input, "input"), None, "")
        step.facts.max_attempts = 1
        self.start(step)
        await self.until(step, lambda: step.facts.is_finished, None)
        if step.execution and step.execution.exception:
            raise step.execution.exception
        return read(result_json_of(step.shown()))

    async def submit(self, target: Target, input: Any = None, **options: Unpack[RunOptions]) -> Handle:
        """Without a server, only the options `version`, `session_id`, `budget`, `labels` and `delay` apply."""
        step = self.add_call(
            resolve(target)[0],
            payload.write(input or {}, "input"),
            None,
            "",
            options.get("version"),
            options.get("budget"),
        )
        step.facts.session_id, step.facts.labels = options.get("session_id"), options.get("labels")
        self.hold(step, delay) if (delay := options.get("delay")) else self.start(step)
        return Handle(lambda: self, step.facts.id)

    @property
    def channel(self) -> Self:
        return self

    def request(self, operation: Operation[Q, A], body: Q) -> asyncio.Future[A]:
        """Apply the request at once, as the server keeps the order of a step's requests, and answer soon."""
        outcome: Any
        try:
            perform = getattr(self, f"_on_{operation.name}", None)
            if perform is None:
                raise APIError(f"{operation.name} needs a server.", code="no_server")
            if field := operation.payload_field:
                LIMITS.check(getattr(body, field), field)
            outcome = perform(operation.decode_request(payload.to_json(body)))
        except msgspec.ValidationError as error:
            outcome = APIError(f"The request is invalid: {error}.")
        except AtfgraphError as error:
            outcome = error

        async def answer() -> Any:
            if isinstance(outcome, AtfgraphError):
                raise outcome
            return await outcome() if inspect.isfunction(outcome) else outcome

        task = asyncio.get_running_loop().create_task(answer(), context=contextvars.Context())
        self._answering.add(task)
        task.add_done_callback(self._answering.discard)
        return task

    def notify(self, operation: Operation[Q, A], body: Q) -> None:
        self.request(operation, body).add_done_callback(asyncio.Future.exception)

    def _on_submit_child(self, request: workers.SubmitChild) -> Any:
        parent = self.held(request)
        if request.key not in parent.children:
            child = self.add_call(request.target, request.input, parent, request.key, request.version)
            child.attached, child.facts.join = request.attached, request.join
            self.hold(child, request.delay) if request.delay else self.start(child)
        return self.when_finished(parent.children[request.key], request.wait)

    def _on_get_step(self, request: steps.GetStep) -> Any:
        ended = self.when_finished(self.steps[request.step_id], request.wait)

        async def answer() -> steps.Step:
            return self.as_read(await ended(), whole=request.whole or request.lease_token is not None)

        return answer

    def as_read(self, step: steps.Step, *, whole: bool = False) -> steps.Step:
        if not whole:
            step.result_json = self.steps[step.id].secrets.result.shown(step.result_json)
        return step

    def _on_get_path(self, request: steps.GetPath) -> steps.Path:
        root_id = self.steps[request.step_id].facts.root_id
        run = [each.facts for each in self.subtree(self.steps[root_id]) if request.waits or not each.wait]
        return steps.Path(
            root_id,
            [each for each in run if request.status in (None, each.status) and request.target in (None, each.target)],
        )

    def _on_list_events(self, request: steps.ListEvents) -> Any:
        step = self.steps[request.step_id]

        def unread() -> list[steps.Event]:
            if not request.subtree:
                return step.events[request.after :]
            events = (event for each in self.subtree(step) if not each.wait for event in each.events)
            return sorted((event for event in events if event.cursor > request.after), key=lambda event: event.cursor)

        async def answer() -> steps.Events:
            # A subtree's other steps do not say when they change, so it is looked at often instead.
            await self.until(
                step,
                lambda: unread() or step.facts.is_finished,
                min(request.wait, 0.01) if request.subtree else request.wait,
            )
            events = unread()
            cursor = (events[-1].cursor if request.subtree else events[-1].sequence) if events else request.after
            return steps.Events(events, cursor, more=False, ended=step.facts.is_finished)

        return answer

    def _on_get_usage(self, request: steps.StepRequest) -> Usage:
        return Usage.of_calls(call for each in self.subtree(self.steps[request.step_id]) for call in each.usage)

    def _on_cancel(self, request: steps.Cancel) -> steps.Step:
        step = self.steps[request.step_id]
        self.end(step, "cancelled", StepError("cancelled", f"Cancelled: {request.reason or 'by its caller.'}"))
        return self.as_read(step.shown(), whole=request.lease_token is not None)

    def _on_list_capabilities(self, request: nodes.ListCapabilities) -> nodes.Capabilities:
        if request.exact:
            self.agent_for(request.pattern).handler_for(request.pattern)
        offered = (
            (f"{agent.name}.{each.name}", agent, each)
            for agent in self.agents.values()
            for each in agent.handlers.values()
        )
        return nodes.Capabilities(
            [
                nodes.Capability(
                    target,
                    agent.version,
                    each.kind,
                    each.description,
                    each.tags,
                    each.signature.input_schema(),
                    each.signature.output_schema(),
                    1,
                )
                for target, agent, each in offered
                if fnmatchcase(target, request.pattern) and set(request.tags) <= set(each.tags)
            ]
        )

    def _on_progress(self, request: workers.Progress) -> workers.Sequence:
        step, key = self.held(request), request.key or new_id()
        data = (
            {"data": request.data}
            if request.type == "progress"
            else {"attempt": step.facts.attempt, "text": request.data}
        )
        if key not in step.event_keys:
            step.event_keys[key] = step.log(request.type, **data)
        return workers.Sequence(step.event_keys[key])

    def _on_record_usage(self, request: workers.RecordUsage) -> workers.Sequence:
        return workers.Sequence(self.held(request).count(request.key or new_id(), request.usage))

    def _on_note_model_call(self, request: workers.NoteModelCall) -> Done:
        self.held(request).sent_calls[request.key] = request.model
        return Done()

    def _on_reserve_model_call(self, request: workers.ReserveModelCall) -> Done:
        Purse.spend(self.held(request).purses, request.model, is_model_call=True, is_priced=request.is_priced)
        return Done()

    def _on_save_record(self, request: workers.SaveRecord) -> Done:
        record = workers.Record(request.key, request.kind, request.value, is_earlier=request.outlives_retry)
        self.held(request).records.setdefault(request.key, record)
        for each in request.counts():
            self._on_record_usage(each)
        return Done()

    def _on_list_records(self, request: workers.ListRecords) -> workers.Records:
        return workers.Records(list(self.held(request).records.values()))

    def _on_use_memory(self, request: UseMemory) -> Remembered:
        step = self.held(request)
        request.check()
        if request.key and (record := step.records.get(request.key)):
            return ops.USE_MEMORY.decode_reply(record.value)
        reply = memory.use(self.memory, step.facts, request, self.wall())
        if request.key:
            record = step.records[request.key] = workers.Record(request.key, "outcome", payload.encode(reply, "reply"))
            if request.action in ADDITIONS and not reply.problem:
                record.kind, record.item, record.is_earlier = "addition", request.tag, True
        if request.undoes and not reply.problem:
            key = new_id()
            step.records[key] = workers.Record(key, "undone", payload.encode(request.undoes, "keys"), is_earlier=True)
        return reply

    def _on_list_memory(self, request: ListMemory) -> MemoryKeys:
        return MemoryKeys(memory.keys_in(self.memory, self.held(request).facts, request, self.wall()))

    def _on_complete(self, request: workers.Complete) -> Done:
        self.answer(self.held(request), request.result)
        return Done()

    def _on_fail(self, request: workers.Fail) -> Done:
        step = self.held(request)
        step.failures += 1
        if request.error.retryable and step.failures < step.facts.max_attempts:
            self.retry(step, request.error)
        else:
            self.end(step, "failed", request.error)
        return Done()

    def _on_hand_back(self, request: workers.LeaseRequest) -> Done:
        self.end(self.held(request), "cancelled", StepError("cancelled", "Its handler's task was cancelled."))
        return Done()
