"""Call other targets from a handler, as children of its step."""

import asyncio
from typing import Any, NamedTuple

import msgspec

from atfgraph import tracing
from atfgraph.attempt.attempt import Attempt
from atfgraph.attempt.context import on_handlers_loop
from atfgraph.attempt.divergence import shown
from atfgraph.attempt.effect import Effect, perform
from atfgraph.attempt.waits import ChildWait
from atfgraph.handle import HOLD_SECONDS, Handle, result_json_of, still_running
from atfgraph.hints import Read
from atfgraph.replay.content import content_of
from atfgraph.wire import operations as ops
from atfgraph.wire import payload
from atfgraph.wire.steps import ENDED_ABOVE, TERMINAL, GetStep, Step
from atfgraph.wire.workers import SubmitChild


class Completed(NamedTuple):
    """All that a replay needs of a child which had completed."""

    id: str
    result_json: str
    status: str = "completed"
    error: None = None

    @property
    def result(self) -> Any:
        return payload.decode(msgspec.Raw(self.result_json))


Ended = Step | Completed


def value_of(ended: Ended, read: Read = payload.decode) -> Any:
    """Return a child's result, or raise what it ended with."""
    return read(_json_of(ended))


def _json_of(ended: Ended) -> msgspec.Raw:
    return msgspec.Raw(ended.result_json) if isinstance(ended, Completed) else result_json_of(ended)


class Awaited(Effect):
    """The end of a step below, awaited without a permit. The server keeps the outcome, so the tape need not."""

    is_durable = False
    _wait: ChildWait | None = None

    @property
    def child_key(self) -> str:
        return self.key

    @property
    def awaits_step(self) -> bool:
        return self._wait is not None

    def ask(self) -> None:
        """Have `answered` given the step, whether or not it has ended."""
        raise NotImplementedError

    def begin(self) -> None:
        attempt = self.attempt
        known = attempt.stored.child(self.child_key)
        if known and known.finished_at:
            self.ended_at = known.finished_at.timestamp()
            if known.result is not None:
                self.finish(Completed(known.id, known.result))
                return
        self.ask()
        if self.ended_at is None:
            began_at = known.created_at.timestamp() if known else attempt.host.wall()
            self._wait = ChildWait(self.child_key, self.is_durable, began_at)
            attempt.waits.begin(self._wait)

    def hold(self, step_id: str) -> None:
        request = GetStep(step_id, wait=HOLD_SECONDS, **self.attempt.authority)
        self.follow(self.attempt.host.channel.request(ops.GET_STEP, request), self.answered)

    def answered(self, step: Step) -> None:
        if step.status not in TERMINAL:
            self.hold(step.id)
        elif step.error and step.status == "cancelled" and ENDED_ABOVE in (step.error.details or ()):
            self.attempt.revoke()  # This step has ended too, and that news is still on its way.
        else:
            self.ended_at = step.finished_at.timestamp() if step.finished_at else None
            self.has_failed = step.status != "completed"
            self.finish(step)

    def finish(self, value: Any = None, error: BaseException | None = None) -> None:
        wait, self._wait = self._wait, None
        if wait and (gate := self.attempt.waits.end(wait)):
            gate.add_done_callback(lambda _: self.finish(value, error))
        else:
            super().finish(value, error)

    def stop(self) -> None:
        super().stop()
        wait, self._wait = self._wait, None
        if wait:
            self.attempt.waits.end(wait, at_once=True)


class ChildCall(Awaited):
    """Start an attached child, or find the one that an earlier pass started, and wait for its end.

    With a `name`, that alone says which child is meant.
    """

    def __init__(
        self, attempt: Attempt, target: str, input: Any, version: str | None = None, name: str | None = None
    ) -> None:
        self.input = input = {} if input is None else input
        task = attempt.task
        trace = tracing.traceparent() if tracing.is_on() else task.trace  # A node that does not trace leaves no gap.
        body = payload.write(input, "input")
        self.request = SubmitChild(task.step_id, task.lease_token, "", target, body, version, trace=trace)
        if name is None:
            super().__init__(attempt, "child", target, target.encode(), (version or "").encode(), content_of(input))
        else:
            super().__init__(attempt, "child", target, name.encode())
            self.own_key = named_key(name)

    def shown(self) -> str:
        return shown(self.request.input)

    def submit(self, wait: float) -> asyncio.Future[Step]:
        self.request.key, self.request.wait = self.key, wait
        return self.attempt.write(ops.SUBMIT_CHILD, self.request)

    def ask(self) -> None:
        self.follow(self.submit(HOLD_SECONDS), self.answered)


def named_key(name: str) -> str:
    """Apart from the keys that are made from content."""
    return f"named:{name}"


class DetachedChild(ChildCall):
    """Start a child that may outlive its parent, and give its id."""

    def begin(self) -> None:
        if known := self.attempt.stored.child(self.key):
            self.finish(known.id)
        else:
            self.request.attached = False
            self.follow(self.submit(0), lambda step: self.finish(step.id))


class Skipped(Effect):
    """Takes the name of a call that is not to be made again, so that the equal calls after it keep theirs."""

    keeps_failure = has_failed = True

    def __init__(self, call: Effect) -> None:
        super().__init__(call.attempt, call.kind, call.name)
        self.content, self.own_key, self.call = call.content, call.own_key, call

    def begin(self) -> None:
        self.finish()


class ChildResult(Awaited):
    def __init__(self, attempt: Attempt, step_id: str, child_key: str) -> None:
        super().__init__(attempt, "result", "", child_key.encode())
        self.step_id, self._child_key = step_id, child_key

    @property
    def child_key(self) -> str:
        return self._child_key

    def ask(self) -> None:
        self.hold(self.step_id)


class ChildHandle(Handle):
    """A handle that is good for as long as the attempt that made it."""

    def __init__(self, attempt: Attempt, step_id: str, key: str) -> None:
        super().__init__(lambda: attempt.host.channel, step_id, attempt.authority)
        self._attempt, self._key = attempt, key

    @on_handlers_loop
    async def _result(self, timeout: float | None, whole: bool) -> msgspec.Raw:
        if timeout is None or timeout > 0:
            try:
                async with asyncio.timeout(timeout) as limit:
                    return _json_of(await perform(ChildResult(self._attempt, self.id, self._key)))
            except TimeoutError:
                if not limit.expired():
                    raise
        if (step := await self.get()).is_finished:
            return result_json_of(step)
        raise still_running(step, timeout or 0)
