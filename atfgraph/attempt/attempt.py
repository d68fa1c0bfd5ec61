"""One attempt of a handler, from its permit to the report of its outcome."""

import asyncio
import contextvars
import functools
import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import msgspec

from atfgraph.attempt import failures
from atfgraph.attempt.deadline import Deadline
from atfgraph.attempt.divergence import explain
from atfgraph.attempt.host import Host
from atfgraph.attempt.permits import Holder, Standing
from atfgraph.attempt.standstill import first_look
from atfgraph.attempt.stored import NOTHING, Stored
from atfgraph.attempt.waits import Waits
from atfgraph.errors import APIError, AtfgraphError, ConflictError
from atfgraph.replay.call import Call, Diverged
from atfgraph.replay.hooks import Activation, active
from atfgraph.replay.scheduler import Scheduler
from atfgraph.replay.tape import Tape
from atfgraph.wire import operations as ops
from atfgraph.wire.fields import NULL
from atfgraph.wire.operations import A, Operation, Q
from atfgraph.wire.secrets import NOWHERE
from atfgraph.wire.waits import MOST_PARKED_ON, Park, Parked
from atfgraph.wire.workers import Complete, Fail, LeaseRequest, RecordKind, SaveRecord, Task

logger = logging.getLogger("atfgraph")

running: contextvars.ContextVar["Attempt | None"] = contextvars.ContextVar("atfgraph_attempt", default=None)

_SOONEST_LOOK_SECONDS, _LATEST_LOOK_SECONDS = 60, 86_400  # At a handler that was parked while it was not idle.
_MOST_HAND_BACKS = 100  # A handler that is cancelled in every attempt is doing that to itself.
_WEIGHT_BYTES = 10_000
_THREAD_WEIGHT = 10


class Program(NamedTuple):
    """What an attempt runs. `run` must call `Attempt.schedule` before any code of the user's."""

    agent: Any
    run: Callable[["Attempt"], Awaitable[msgspec.Raw]]
    function: Any = None
    package: str = ""
    retry_on: tuple[type[BaseException], ...] = ()
    counts_children: bool = True  # Whether its timeout runs while it waits for them.
    has_thread: bool = False


class Attempt(Holder):
    stored: Stored = NOTHING
    adapt: Callable[[Any], None] | None = None  # Is given each effect first, if the step was stored in another format.
    is_over = False  # Its outcome is decided, though the handler may still be unwinding.
    is_cancelled = is_parked = False
    _has_recorded = False  # It has saved something that the next attempt would go on from.
    exception: BaseException | None = None
    runner: asyncio.Task[None] | None = None
    tape_write: asyncio.Future[Any] | None = None
    _activation: Activation[Scheduler] | None = None
    _tape: Tape | None = None  # Once it has a scheduler.
    last_write: asyncio.Future[Any] | None = None
    _parking: asyncio.Future[Parked] | None = None
    _explaining: asyncio.Task[None] | None = None
    _first_look: asyncio.TimerHandle | None = None
    _waits: Waits | None = None

    def __init__(self, host: Host, program: Program, task: Task) -> None:
        super().__init__(task.depth)
        self.host, self.program, self.task = host, program, task
        self.loop = host.hooks.loop
        self.state: dict[type, Any] = {}  # What a kind of effect keeps from one call to the next.
        self.before_leaving: dict[Callable[[bool], object], None] = {}  # Each is told if the handler has completed.
        self.nested: dict[Call, None] = {}  # The open calls that the bodies of other calls have made.

    # Its life.

    def start(self) -> None:
        hooks = self.host.hooks
        self.runner = hooks.real_create_task(self._run(), context=self.host.variables.copy())
        self.runner.add_done_callback(self._unwound, context=hooks.neutral)
        self._started_at = time.monotonic()
        self._first_look = hooks.real_call_later(first_look(self.task.timeout_seconds), self._look)

    async def _run(self) -> None:
        running.set(self)
        task = self.task
        try:
            if task.replay:
                self.stored = await Stored.load(self.host.channel, task)
            result = await self.program.run(self)
            if task.replay and not self.is_over and (diverged := self.scheduler.unfinished()):
                raise await explain(diverged, self.stored, self.host.channel, task)
        except BaseException as error:
            if self.is_over:
                return
            is_cancelled = isinstance(error, asyncio.CancelledError) and self.runner and self.runner.cancelling()
            if is_cancelled and task.attempt - task.generation <= _MOST_HAND_BACKS:
                raise  # From outside, as when the loop is closing: no fault of the step's.
            self._fail(error)
        else:
            if not self.is_over:
                if self._tape:
                    self.scheduler.wind_up()
                has_values = task.replay or bool(self._tape and self._tape.has_saved_values)
                self._report(ops.COMPLETE, Complete(task.step_id, task.lease_token, result, has_values))
        # Now, not when the task is done: the freed permit then travels in the same frame as the outcome.
        self.host.permits.leave(self)
        running.set(None)  # Left in that cycle, it and its input would wait for the garbage collector.

    def schedule(self) -> None:
        """Put the rest of this task under the scheduler."""
        self._activation = Activation(self.host.hooks, self._make_scheduler)
        active.set(self._activation)

    @property
    def scheduler(self) -> Scheduler:
        assert self._activation
        return self._activation.made or self._activation.scheduler()

    def _make_scheduler(self) -> Scheduler:
        history, task = self.stored.history, self.task
        tape = Tape(self.store_tape)
        if history:
            tape.resume(history.last_segment, is_strict=history.is_strict or task.woken)
        self._tape = tape
        return Scheduler(
            self.runner,
            tape,
            history,
            self._diverged,
            package=self.program.package,
            seed=task.idempotency_key,
            wall=self.host.wall,
        )

    def _unwound(self, _: object) -> None:
        if self.standing is not Standing.GONE:
            self.hand_back(saves_tape=False)
            self.host.permits.leave(self)
        if self._tape:  # A task that the handler left running still refers to this.
            self.task, self.stored = msgspec.structs.replace(self.task, input=NULL), NOTHING

    def hand_back(self, *, saves_tape: bool = True) -> None:
        """Return the step to the queue. The lease goes first, so that unwinding can write nothing."""
        if not self.is_over:
            if self._tape and saves_tape:
                self._tape.save()
            self._report(ops.HAND_BACK, LeaseRequest(self.task.step_id, self.task.lease_token))
            self._interrupt()

    def is_stuck(self, since: float) -> bool:
        """Whether it has run since that time of the monotonic clock, and a replay would be no further on for it."""
        if self.is_over or self.runner is None or self._started_at > since or self.awaits_children:
            return False
        if self._tape:
            self._tape.save()
            if self.scheduler.timers.next_deadline(with_tickers=False) < math.inf:  # A replay keeps its deadline.
                return False
        return not self._has_recorded

    def revoke(self, *, is_parked: bool = False) -> None:
        """The server has taken the lease away."""
        if not self.is_over:
            self.is_parked = is_parked or self._parking is not None
            self._end()
            self._interrupt()
            self.host.forget(self)

    def abort(self, error: Exception) -> None:
        if not self.is_over:
            self._fail(error)
            self._interrupt()

    def _diverged(self, diverged: Diverged) -> None:
        async def fail() -> None:
            self.abort(await explain(diverged, self.stored, self.host.channel, self.task))

        self.scheduler.pause()
        self._explaining = self.loop.create_task(fail(), context=contextvars.Context())

    def _interrupt(self) -> None:
        self.is_cancelled = True
        if self.runner is None:
            self.host.permits.leave(self)
        else:
            self.runner.cancel()

    def _end(self) -> None:
        self.is_over = True
        if self._first_look:
            self._first_look.cancel()
        if self._waits:
            self._waits.close()
        if self._activation:
            self._activation.end()
        if self._tape:
            self.scheduler.close()
        for call in list(self.nested) if self.nested else ():
            if call.waiter:
                call.waiter.cancel()
            call.stop()

    def _fail(self, error: BaseException) -> None:
        self.exception = error
        described = failures.describe(error, self.program.retry_on)
        if NOWHERE.hides_any(self.task.input):  # The server looks at the input only if a schema marks some of it.
            described = NOWHERE.scrubbed(described, self.task.input)
        self._log(logging.WARNING, "%s failed with %s.", described.code)
        if self._tape and not self.is_over:
            self.scheduler.wind_up()
            self._tape.save()  # A retry learns from it which branch made which call.
        self._report(ops.FAIL, Fail(self.task.step_id, self.task.lease_token, described, failures.retry_after(error)))

    def _report(self, operation: Operation[Q, A], body: Q) -> None:
        if not self.is_over:
            for write in list(self.before_leaving) if self.before_leaving else ():
                write(operation is ops.COMPLETE)
            self._end()
        reply = self.host.channel.request(operation, body)
        reply.add_done_callback(self._completed if operation is ops.COMPLETE else self._reported)

    def _completed(self, reply: asyncio.Future[Any]) -> None:
        error = reply.exception()
        if isinstance(error, APIError) and error.status in (400, 413, 500):
            self._fail(error)  # A refused result must not turn into a timeout.
        else:
            self._reported(reply)

    def _reported(self, reply: asyncio.Future[Any]) -> None:
        if isinstance(error := reply.exception(), AtfgraphError):
            level = logging.INFO if error.code == "step_ended" or self._parking else logging.WARNING
            self._log(level, "The outcome of %s was not recorded. %s", error)
        self.host.forget(self)

    def _log(self, level: int, message: str, detail: object) -> None:
        """Never an error's message, which may hold a payload."""
        ids = {"step_id": self.task.step_id, "run_id": self.task.root_id}
        logger.log(level, message, self.task.target, detail, extra=ids)

    # Writing under the lease.

    @property
    def authority(self) -> dict[str, Any]:
        """What a read needs, to be made as this step."""
        return {"parent_id": self.task.step_id, "lease_token": self.task.lease_token}

    @property
    def generation(self) -> str:
        """A name that replays share, and that each retry changes."""
        return f"{self.task.step_id}:{self.task.generation}"

    def require_lease(self) -> None:
        if self.is_over:
            raise ConflictError(
                f"Attempt {self.task.attempt} of step {self.task.step_id} has ended, so it can write nothing more.",
                code="lease_lost",
            )

    def write(self, operation: Operation[Q, A], body: Q) -> asyncio.Future[A]:
        """Send a change that may depend on the order so far. A step's requests keep their order."""
        self.require_lease()
        self.scheduler.tape.save_if_urgent()
        return self.send(operation, body)

    def send(self, operation: Operation[Q, A], body: Q) -> asyncio.Future[A]:
        if operation is ops.SAVE_RECORD:
            self._has_recorded = True
        self.last_write = reply = self.host.channel.request(operation, body)
        return reply

    def save(self, key: str, kind: RecordKind, value: msgspec.Raw) -> asyncio.Future[Any]:
        return self.write(ops.SAVE_RECORD, SaveRecord(self.task.step_id, self.task.lease_token, key, kind, value))

    def store_tape(self, name: str, segment: bytes) -> None:
        record = SaveRecord(self.task.step_id, self.task.lease_token, name, "tape", msgspec.Raw(segment))
        self.tape_write = self.send(ops.SAVE_RECORD, record)
        self.tape_write.add_done_callback(self._tape_stored, context=self.host.hooks.neutral)

    def _tape_stored(self, reply: asyncio.Future[Any]) -> None:
        error = reply.exception()
        if isinstance(error, APIError) and not isinstance(error, ConflictError):
            self.abort(error)  # To go on would be to do what no replay could follow.

    # Waiting.

    @functools.cached_property
    def waits(self) -> Waits:
        """Most attempts end before they wait, or are first looked at."""
        if self._first_look:
            self._first_look.cancel()
        self._waits = Waits(self, self.host, self.task, self._started_at, counts_children=self.program.counts_children)
        return self._waits

    @property
    def awaits_children(self) -> bool:
        return not self.is_over and self._waits is not None and bool(self._waits.awaited)

    @property
    def deadline(self) -> Deadline | None:
        """None until its first wait or look. Any thread may read it."""
        return self._waits.deadline if self._waits else None

    def _look(self) -> None:
        self.waits.look()

    def came_to_standstill(self) -> None:
        self.scheduler.tape.turn_strict()
        self.scheduler.tape.save_if_urgent()

    # Parking.

    @property
    def stirred_at(self) -> float:
        return self.waits.stirred_at

    @property
    def weight(self) -> int:
        return 1 + len(self.task.input) // _WEIGHT_BYTES + _THREAD_WEIGHT * self.program.has_thread

    @property
    def holds_shared_slot(self) -> bool:
        return self.task.shares_slot

    def park(self, *, even_if_busy: bool) -> asyncio.Future[Parked] | None:
        """The lease goes first and the handler is unwound after, so that its `finally` blocks can write nothing."""
        if self.is_over or self._parking or not 0 < len(self.waits.awaited) <= MOST_PARKED_ON:
            return None
        scheduler = self.scheduler
        if not (scheduler.is_quiet and all(call.awaits_step for call in scheduler.open.values())):
            return None
        is_idle = not self.nested and scheduler.is_idle
        if not (is_idle or even_if_busy):
            return None
        now = self.host.wall()
        seconds = scheduler.timers.next_deadline(with_tickers=is_idle) - now
        if not is_idle:
            waited = now - max(each.began_at for each in self.waits.awaited)
            seconds = min(seconds, max(waited, _SOONEST_LOOK_SECONDS), _LATEST_LOOK_SECONDS)
        scheduler.pause()
        scheduler.tape.save()
        wake_after = max(seconds, 0) if seconds <= 1e9 else None
        request = Park(self.task.step_id, self.task.lease_token, self.waits.keys(MOST_PARKED_ON), wake_after)
        self._parking = self.send(ops.PARK, request)
        self._parking.add_done_callback(self._parked)
        return self._parking

    def _parked(self, asked: asyncio.Future[Parked]) -> None:
        error = asked.exception()
        if isinstance(error, ConflictError) or (error is None and asked.result().parked):
            self.revoke()
        elif not self.is_over:
            self._parking = None
            self.scheduler.resume()
            self.waits.changed()
