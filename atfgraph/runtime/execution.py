"""One attempt of a handler, from its permit to the report of its outcome."""

import asyncio
import contextvars
import functools
import logging
from collections.abc import Awaitable, Callable
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import msgspec

from atfgraph import tracing
from atfgraph.context import ExecutionContext, running, waiting
from atfgraph.errors import APIError, AtfgraphError, ConflictError, HandlerError
from atfgraph.runtime import failures
from atfgraph.runtime.clock import Clock, first_look
from atfgraph.runtime.expectations import Expectations
from atfgraph.runtime.invocation import invoke
from atfgraph.runtime.journal import GIVEN_UP_MARK, PROGRESS_MARK, Journal
from atfgraph.runtime.permits import Holder, Permits, Standing
from atfgraph.runtime.streams import OpenStreams
from atfgraph.runtime.threads import Threads
from atfgraph.transport.channel import StepChannel, all_items
from atfgraph.wire import operations as ops
from atfgraph.wire import payload
from atfgraph.wire.fields import NULL
from atfgraph.wire.operations import A, Operation, Q
from atfgraph.wire.workers import Complete, Fail, LeaseRequest, ListRecords, RecordKind, SaveRecord, Task

if TYPE_CHECKING:
    from atfgraph.agent import Agent

logger = logging.getLogger("atfgraph")

T = TypeVar("T")


class Host(Protocol):
    """A worker, or its stand-in for local calls."""

    @property
    def channel(self) -> StepChannel: ...

    permits: Permits
    threads: Threads
    variables: contextvars.Context

    def forget(self, execution: "Execution") -> None:
        """The server knows how the attempt ended."""

    def clock_changed(self) -> None:
        """An execution's clock has stopped, or started again."""


class Execution(Holder):
    expectations: Expectations | None = None
    parking: asyncio.Future[Any] | None = None  # The server's answer, while it is being asked to park the step.
    last_write: asyncio.Future[Any] | None = None
    _given_up: list[tuple[str, Callable[[], object] | None]] | None = None  # Not yet recorded.

    def __init__(self, host: Host, agent: "Agent", task: Task) -> None:
        super().__init__(task.depth)
        self.host = host
        self.task = task
        self.loop = asyncio.get_running_loop()
        self.context = ExecutionContext(
            agent,
            task.target,
            task.step_id,
            task.root_id,
            task.parent_id,
            task.session_id,
            task.attempt,
            task.caller,
            task.idempotency_key,
        )
        self.is_over = False  # Its outcome is decided, though the handler may still be unwinding.
        self.exception: BaseException | None = None
        self.runner: asyncio.Task[None] | None = None
        self.tasks: list[asyncio.Task[Any]] = []  # Those that the handler has started.
        self.waiters: dict[asyncio.Task[Any] | None, int] = {}  # Those in a wait, with how many they are nested in.
        self.awaited: dict[asyncio.Task[Any] | None, str] = {}  # Those whose wait is only for a child, with its key.
        self.before_leaving: list[Callable[[bool], object]] = []  # Of open model calls. Told if it has completed.
        self.stirred_at = self.loop.time()
        self.timer: asyncio.TimerHandle | None = None

    # Its life.

    def start(self) -> None:
        self.runner = self.loop.create_task(self._run(), context=self.host.variables.copy())
        self.runner.add_done_callback(self._unwound)
        self.started_at = self.loop.time()
        self.timer = self.loop.call_later(first_look(self.task.timeout_seconds), self._look)

    def _look(self) -> None:
        self.clock.look()

    @functools.cached_property
    def clock(self) -> Clock:
        return Clock(self)

    @property
    def is_clock_stopped(self) -> bool:
        return self.runner is None or ("clock" in self.__dict__ and self.clock.is_stopped)

    async def _run(self) -> None:
        running.set(self)
        task = self.task
        try:
            if task.replay:
                await self._load_records()
            if task.woken:
                self.expectations = await Expectations.load(self)
            if tracing.is_on():
                with tracing.attempt(task):
                    result = await invoke(self)
            else:
                result = await invoke(self)
        except BaseException as error:
            if self.is_over:
                return
            if isinstance(error, asyncio.CancelledError) and self.runner and self.runner.cancelling():
                raise  # From outside, as when the loop is closing: no fault of the step's.
            self._fail(error)
        else:
            if not self.is_over:
                self._report(ops.COMPLETE, Complete(task.step_id, task.lease_token, result))
        # Now, not when the task is done: the freed permit then travels in the same frame as the outcome.
        self.host.permits.leave(self)
        # Its tasks refer to it. Left in that cycle, it and its input would wait for the garbage collector.
        running.set(None)
        self.tasks.clear()

    def _unwound(self, _: object) -> None:
        if self.standing is not Standing.GONE:
            self.hand_back()
            self.host.permits.leave(self)
        if "streams" in self.__dict__:
            self.streams.close()

    @functools.cached_property
    def streams(self) -> OpenStreams:
        return OpenStreams()

    def time_out(self) -> None:
        self._fail(
            HandlerError(
                f"{self.task.target} ran past its timeout of {self.task.timeout_seconds:g} s, waits for children "
                "included. Raise timeout_seconds, or set it to None for no limit.",
                code="handler_timeout",
            )
        )
        self._interrupt()

    def hand_back(self) -> None:
        """Return the step to the queue. The lease goes first, so that unwinding can write nothing."""
        if not self.is_over:
            self._report(ops.HAND_BACK, LeaseRequest(self.task.step_id, self.task.lease_token))
            self._interrupt()

    def revoke(self) -> None:
        """The server has taken the lease away."""
        if not self.is_over:
            self.context.parking = self.parking is not None
            self._end()
            self._interrupt()
            self.host.forget(self)

    def _interrupt(self) -> None:
        self.context.cancelled = True
        if self.runner is None:
            self.host.permits.leave(self)
        elif self.runner not in self.waiters:
            self.runner.cancel()

    def _end(self) -> None:
        self.is_over = True
        if self.timer:
            self.timer.cancel()
        for waiter in self.waiters:  # Branches that the handler left behind would otherwise run on without a lease.
            if waiter:
                waiter.cancel()
        if "journal" in self.__dict__:
            self.journal.close()

    def _fail(self, error: BaseException) -> None:
        self.exception = error
        handler = self.context.agent.handlers.get(self.task.target.partition(".")[2])
        described = failures.describe(error, handler.retry_on if handler else ())
        self._log(logging.WARNING, "%s failed with %s.", described.code)
        self._report(ops.FAIL, Fail(self.task.step_id, self.task.lease_token, described, failures.retry_after(error)))

    def _report(self, operation: Operation[Q, A], body: Q) -> None:
        for write in () if self.is_over else self.before_leaving:
            write(operation is ops.COMPLETE)
        reply = self.host.channel.request(operation, body)
        reply.add_done_callback(self._completed if operation is ops.COMPLETE else self._reported)
        if not self.is_over:
            self._end()

    def _completed(self, reply: asyncio.Future[Any]) -> None:
        error = reply.exception()
        if isinstance(error, APIError) and error.status in (400, 413, 500):
            self._fail(error)  # A refused result must not turn into a timeout.
        else:
            self._reported(reply)

    def _reported(self, reply: asyncio.Future[Any]) -> None:
        if isinstance(error := reply.exception(), AtfgraphError):
            level = logging.INFO if error.code == "step_ended" else logging.WARNING
            self._log(level, "The outcome of %s was not recorded. %s", error)
        self.host.forget(self)

    def _log(self, level: int, message: str, detail: object) -> None:
        """Never an error's message, which may hold a payload."""
        ids = {"step_id": self.task.step_id, "run_id": self.task.root_id}
        logger.log(level, message, self.task.target, detail, extra=ids)

    # Waiting.

    def begin_wait(self, child_key: str | None = None) -> None:
        waiter = asyncio.current_task()
        if child_key:
            self.awaited[waiter] = child_key
        self.stirred_at = self.loop.time()
        self.waiters[waiter] = self.waiters.get(waiter, 0) + 1
        if self.standing is Standing.ACTIVE or self.standing is Standing.RESUMING:
            self.host.permits.suspend(self)

    async def end_wait(self) -> None:
        waiter = asyncio.current_task()
        self.awaited.pop(waiter, None)
        self.stirred_at = self.loop.time()
        if depth := self.waiters.pop(waiter, 1) - 1:
            self.waiters[waiter] = depth
        if not self.waiters and not self.is_over and (gate := self.host.permits.resume(self)):
            await gate

    def give_up(self, key: str, then: Callable[[], object] | None = None) -> None:
        """The handler has cancelled its wait for `key`, as at an `asyncio.timeout`. `then` goes with the record."""
        if not self.is_over and (waiter := asyncio.current_task()) and waiter.cancelling():
            self.journal.skip({key})
            if self._given_up is None:
                self._given_up = []
                self.loop.call_soon(self._record_unless_cancelled)
            self._given_up.append((key, then))

    def _record_unless_cancelled(self) -> None:
        """If the handler itself is cancelled, as when its loop closes, a replay must not wait for that to recur."""
        if self.runner and not self.runner.cancelling():
            self._record_given_up()

    def _record_given_up(self) -> None:
        if self._given_up and not self.is_over:
            given_up, self._given_up = self._given_up, None
            for key, _ in given_up:
                self.save_unawaited(GIVEN_UP_MARK + key, NULL)
            for _, then in given_up:
                if then:
                    then()

    async def give_up_again(self, key: str) -> None:
        """Keep an outcome from a replay until the handler cancels its wait, as it did before."""
        self.journal.skip({key})
        async with waiting():
            await self.loop.create_future()

    # Writing under the lease.

    def require_lease(self) -> None:
        if self.is_over:
            raise ConflictError(
                f"Attempt {self.task.attempt} of step {self.task.step_id} has ended, so it can write nothing more.",
                code="lease_lost",
            )

    def write(self, operation: Operation[Q, A], body: Q) -> asyncio.Future[A]:
        self.require_lease()
        if self._given_up:
            self._record_given_up()
        self.journal.before_write()
        self.last_write = reply = self.host.channel.request(operation, body)
        return reply

    # Recording.

    @functools.cached_property
    def journal(self) -> Journal:
        return Journal(self._save_order)

    @property
    def authority(self) -> dict[str, Any]:
        """What a read needs, to be made as this step."""
        return {"parent_id": self.task.step_id, "lease_token": self.task.lease_token}

    async def _load_records(self) -> None:
        request = ListRecords(self.task.step_id, self.task.lease_token)
        self.journal.load(await all_items(self.host.channel, ops.LIST_RECORDS, request))

    def _save_order(self, groups: list[list[str]]) -> None:
        if not self.is_over:
            key = self.journal.key(b"order", self.task.lease_token.encode())
            self.save_unawaited(key, payload.encode(groups, "order"), "order")

    def mark_progress(self) -> None:
        """Before parking: save the order of outcomes, and how many progress events the replay is to pass over."""
        self._record_given_up()
        self.journal.save()
        if counts := self.journal.progress_counts:
            self.save_unawaited(f"{PROGRESS_MARK}{sum(counts.values())}", payload.encode(counts, "counts"))

    def save(self, key: str, kind: RecordKind, value: msgspec.Raw) -> asyncio.Future[Any]:
        return self.write(ops.SAVE_RECORD, SaveRecord(self.task.step_id, self.task.lease_token, key, kind, value))

    def save_unawaited(self, key: str, value: msgspec.Raw, kind: RecordKind = "outcome") -> None:
        """If the lease has gone, the next write says so."""
        self.save(key, kind, value).add_done_callback(asyncio.Future.exception)

    def lasting_key(self, *parts: bytes, given: bytes) -> str:
        """Name a call whose record outlives a retry, after which other calls may come before it.

        So it is known by what it is `given`. That may hold the time, so a replay also knows it by its place.
        """
        journal, digest = self.journal, blake2b(given, digest_size=12).hexdigest()
        place = journal.key(b"place", *parts)
        if (before := journal.records.get(place)) is None:
            self.save_unawaited(place, payload.encode(digest, "digest"))
        elif not journal.has(journal.key(*parts, digest.encode(), peek=True)):
            digest = payload.decode(before)
        return journal.key(*parts, digest.encode())

    async def recorded(
        self, key: str, kind: RecordKind | None, compute: Callable[[], Awaitable[msgspec.Raw]]
    ) -> msgspec.Raw:
        """Return what `compute` gave under this key in an earlier run of the handler, or compute and record it.

        With no `kind`, the server records it in the course of `compute`.
        """
        journal = self.journal
        journal.ask()
        try:
            value = journal.records.get(key)
            if value is None:
                value = await compute()
                if kind:
                    await self.save(key, kind, value)
            if turn := journal.turn(key):
                await turn
        finally:
            journal.withdraw()
        return value
