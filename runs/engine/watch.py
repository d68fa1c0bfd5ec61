"""Hold the requests that wait for a step to end or to change."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from atfgraph.errors import APIError
from atfgraph.wire.steps import Step

if TYPE_CHECKING:
    from runs.engine.service import Service

FALLBACK_SECONDS = 2.0  # Hints can be lost, so whatever is awaited is also read again this often.
_IDS_A_READ = 5000


class Watch:
    def __init__(self, service: "Service") -> None:
        self._service = service
        self._endings: dict[str, dict[asyncio.Future[Step], asyncio.TimerHandle]] = {}
        self._changes: dict[str, set[asyncio.Event]] = {}
        self._unchecked: set[str] = set()

    def __len__(self) -> int:
        return len(self._endings) + len(self._changes)

    def expect(self, step_id: str, seconds: float, future: asyncio.Future[Step]) -> None:
        """Resolve `future` with the step when it ends, or as it stands after `seconds`. It must not have ended yet."""
        timer = self._service.loop.call_later(seconds, self._expire, step_id, future)
        self._endings.setdefault(step_id, {})[future] = timer

    async def read(self, step_id: str, seconds: float, check: Callable[[Step], None] = lambda _: None) -> Step:
        """Return the step, after waiting up to `seconds` for its end. `check` may refuse before the wait."""
        future: asyncio.Future[Step] = self._service.loop.create_future()
        if seconds:
            self.expect(step_id, seconds, future)  # Before the read, or an end just after it would be missed.
        try:
            step = await self._service.steps.read(step_id, with_reason=not seconds)
            check(step)
            return step if step.is_finished or not seconds else await future
        finally:
            future.cancel()
            self._drop(step_id, future)

    @contextlib.contextmanager
    def changes(self, step_id: str) -> Iterator[asyncio.Event]:
        """Yield an event that is set whenever the step may have changed."""
        event = asyncio.Event()
        self._changes.setdefault(step_id, set()).add(event)
        try:
            yield event
        finally:
            self._changes[step_id].remove(event)
            if not self._changes[step_id]:
                del self._changes[step_id]

    def ended(self, step: Step) -> None:
        if waiters := self._endings.pop(step.id, None):
            for future, timer in waiters.items():
                timer.cancel()
                if not future.done():
                    future.set_result(step)

    def cut_short(self, step_ids: Iterable[str]) -> None:
        """Answer those who wait for these steps as if their time were up. Any who still care ask again."""
        for step_id in step_ids:
            for future in list(self._endings.get(step_id, ())):
                self._expire(step_id, future)

    def changed(self, step_ids: Iterable[str]) -> None:
        if self._changes:
            for step_id in self._changes.keys() & step_ids:
                for event in self._changes[step_id]:
                    event.set()

    def recheck(self, step_ids: Iterable[str] | None = None) -> None:
        """Look whether these steps, or any awaited ones, have ended on another server."""
        was_idle = not self._unchecked
        self._unchecked |= self._endings.keys() if step_ids is None else self._endings.keys() & step_ids
        if was_idle and self._unchecked:
            self._service.spawn(self._check())

    async def keep_rechecking(self) -> None:
        earlier: set[str] = set()
        while True:
            await asyncio.sleep(FALLBACK_SECONDS + len(earlier) / 20_000)
            for step_id in earlier & self._endings.keys():
                for future in [each for each in self._endings[step_id] if each.done()]:  # Its caller has gone.
                    self._drop(step_id, future)
            earlier = set(self._endings)
            self.recheck()

    async def _check(self) -> None:
        service = self._service
        step_ids, self._unchecked = list(self._unchecked), set()
        with contextlib.suppress(APIError):
            for start in range(0, len(step_ids), _IDS_A_READ):
                finished = await service.bulk.run("read_finished", step_ids=step_ids[start : start + _IDS_A_READ])
                for row in await service.steps.rows([row.id for row in finished], with_result=True):
                    self.ended(await service.steps.with_result(row))

    def _drop(self, step_id: str, future: asyncio.Future[Step]) -> None:
        waiters = self._endings.get(step_id, {})
        if timer := waiters.pop(future, None):
            timer.cancel()
            if not waiters:
                del self._endings[step_id]

    def _expire(self, step_id: str, future: asyncio.Future[Step]) -> None:
        async def answer() -> None:
            try:
                step = await self._service.steps.read(step_id)
            except APIError as error:
                if not future.done():
                    future.set_exception(error)
            else:
                if not future.done():
                    future.set_result(step)

        self._drop(step_id, future)
        if not future.done():
            self._service.spawn(answer())
