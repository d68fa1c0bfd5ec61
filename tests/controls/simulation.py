"""Run controls on a simulated clock, inside stand-ins for a worker's steps."""

import asyncio
import functools
import selectors
from contextvars import copy_context
from types import SimpleNamespace
from unittest import mock

from atfgraph.attempt.attempt import running


class _SkippingSelector(selectors.SelectSelector):
    """Jumps to the next timer instead of waiting for it."""

    now = 0.0

    def monotonic(self):
        return self.now

    def select(self, timeout=None):
        assert timeout is not None, "every task is waiting and no timer is set"
        self.now += timeout
        return []


def simulated(test):
    """Run an async test on a loop where `time.monotonic()` starts at 0, sleeps take no time and a deadlock fails."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        selector = _SkippingSelector()
        errors = []
        with (
            mock.patch("time.monotonic", selector.monotonic),
            asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selector)) as runner,
        ):
            runner.get_loop().set_exception_handler(lambda _, error: errors.append(error))
            runner.run(test(*args, **kwargs))
        assert not errors

    return run


async def settle():
    """Return once every other task has gone as far as it can. The simulated clock moves only then."""
    await asyncio.sleep(1e-6)


async def start(coroutine):
    task = asyncio.create_task(coroutine)
    await settle()
    return task


class Step:
    """What the controls see of an attempt. Clear `may_resume` to keep it from getting its worker permit back."""

    def __init__(self, resume_seconds=0):
        self.is_cancelled = False
        self.loop = asyncio.get_running_loop()
        self.waits = SimpleNamespace(begin=self._begin_wait, end=self._end_wait, count=0)
        self.is_waiting = False
        self.resume_seconds = resume_seconds
        self.may_resume = asyncio.Event()
        self.may_resume.set()

    def _begin_wait(self):
        self.waits.count += 1
        self.is_waiting = True

    def _end_wait(self, at_once=False):
        self.is_waiting &= not at_once
        return None if at_once else asyncio.ensure_future(self._resume())

    async def _resume(self):
        await asyncio.sleep(self.resume_seconds)
        await self.may_resume.wait()
        self.is_waiting = False

    def spawn(self, coroutine):
        context = copy_context()
        context.run(running.set, self)
        return asyncio.create_task(coroutine, context=context)

    async def start(self, coroutine):
        task = self.spawn(coroutine)
        await settle()
        return task
