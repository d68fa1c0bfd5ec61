"""What a handler does that outlasts its process: events, recorded values, memory and durable waits."""

import asyncio
import functools
import inspect
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import msgspec

from atfgraph.agent.calling import Calling
from atfgraph.context import current_execution, on_handlers_loop, running, skippable
from atfgraph.errors import WaitTimeout
from atfgraph.handle import result_of
from atfgraph.memory import Memory
from atfgraph.runtime.waits import wait, wait_request
from atfgraph.wire import operations as ops
from atfgraph.wire import payload
from atfgraph.wire.likeness import likeness
from atfgraph.wire.steps import Step
from atfgraph.wire.waits import Decision
from atfgraph.wire.workers import Progress

Duration = float | timedelta


def _seconds(duration: Duration | None) -> float | None:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


class Lasting(Calling):
    memory = Memory()

    @on_handlers_loop
    async def progress(self, data: Any) -> None:
        """Write a durable `progress` event. A replay of the handler does not write it again."""
        execution = current_execution("app.progress")
        body = payload.encode(data, "progress data")
        key = execution.journal.key(b"progress", likeness(data))
        if execution.journal.is_new_progress(",".join(map(str, data)) if isinstance(data, dict) else ""):
            task = execution.task
            await execution.write(ops.PROGRESS, Progress(task.step_id, task.lease_token, body, key))

    async def note(self, text: str, tags: Sequence[str] = ()) -> None:
        """Write a `progress` event for people to read."""
        await self.progress({"note": text, "tags": list(tags)})

    def cancel_requested(self) -> bool:
        """Say whether the running handler should stop: its step was cancelled, timed out or went to another worker."""
        execution = running.get()
        return execution is not None and execution.context.cancelled

    @on_handlers_loop
    async def once(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call `function` and record its value, which every replay and retry then gets instead.

        The value comes back as JSON, the first time too. A crash before it is recorded runs the function again.
        A retry tells calls of one name apart by their arguments, so pass the item of a loop as one.
        """
        execution, call = running.get(), functools.partial(function, *args, **kwargs)

        async def compute() -> msgspec.Raw:
            value = (
                call()
                if inspect.iscoroutinefunction(function) or not execution
                else await execution.host.threads.run(call)
            )
            return payload.encode(await value if inspect.isawaitable(value) else value, f'value of once("{name}")')

        if execution is None:
            return payload.decode(await compute())
        if args or kwargs:
            given = map(likeness, (*args, *sorted(kwargs), *(kwargs[each] for each in sorted(kwargs))))
            key = execution.lasting_key(b"once", name.encode(), given=b"\0".join(given))
        else:
            key = execution.journal.key(b"once", name.encode())
        if key in execution.journal.given_up:
            await execution.give_up_again(key)
        try:
            with skippable(key):
                return payload.decode(await execution.recorded(key, "once", compute))
        except asyncio.CancelledError:
            execution.give_up(key)
            raise

    @on_handlers_loop
    async def sleep(self, seconds: Duration) -> None:
        """Sleep durably. Past a second the handler is parked, and it is replayed when the time has come."""
        length = _seconds(seconds) or 0
        if execution := running.get():
            result_of(await wait(execution, wait_request(execution, "sleep", length)))
        else:
            await asyncio.sleep(length)

    @on_handlers_loop
    async def wait_for(self, name: str, timeout: Duration | None = None) -> Any:
        """Return the data of the next signal of this name. At the deadline, raise `WaitTimeout`."""
        execution = current_execution("app.wait_for")
        step = await wait(execution, wait_request(execution, "signal", _seconds(timeout), name))
        if step.status == "timed_out":
            raise WaitTimeout(f'No signal "{name}" came before the deadline.', step_id=execution.task.step_id)
        return result_of(step)

    @on_handlers_loop
    async def approval(
        self,
        prompt: str,
        data: Any = None,
        timeout: Duration | None = None,
        *,
        approvers: Sequence[str] | str = (),
        notify: str | None = None,
    ) -> Decision:
        """Ask a person, and return their decision. At the deadline it is refused.

        `approvers` are globs over `key:NAME` and `user:NAME`; without them any operator may decide. The target `notify`
        is called with `approval_id`, `prompt` and `data`.
        """
        execution = current_execution("app.approval")
        approvers = [approvers] if isinstance(approvers, str) else approvers
        request = wait_request(execution, "approval", _seconds(timeout), prompt, data, approvers)

        async def tell(step: Step) -> None:
            if notify and not step.is_finished:
                await self.submit(notify, {"approval_id": step.id, "prompt": prompt, "data": data}, key=step.id)

        return msgspec.convert(result_of(await wait(execution, request, begun=tell if notify else None)), Decision)
