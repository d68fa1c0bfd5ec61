"""Wait for coroutines from threads that have no event loop."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import functools
import os
import selectors
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from atfgraph import greenlets
from atfgraph.attempt.attempt import running
from atfgraph.errors import AtfgraphError

T = TypeVar("T")
Loops = set[tuple[int, asyncio.AbstractEventLoop]]  # Each with the id of the process in which it runs.

_EXIT_SECONDS = 2


class _Background:
    """One loop for the whole process, on a thread that starts at first use."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._inherited: list[object] = []

    def loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop:
                return self._loop
            is_green = greenlets.threads_are_greenlets()
            # Not epoll, whose list of sockets a forked child shares, and would edit as it tidied up.
            loop = self._loop = asyncio.SelectorEventLoop(
                greenlets.Selector() if is_green else selectors.PollSelector()
            )
        # Outside the lock, which may be a real one: starting a greenlet lets in others, who would block on it.
        run = functools.partial(greenlets.run_apart, loop) if is_green else loop.run_forever
        threading.Thread(target=run, name="atfgraph-sync", daemon=True).start()
        return loop

    def after_fork(self) -> None:
        """No thread survives a fork. What ran on the old loop is kept, so that it is never unwound here."""
        if self._loop:
            self._inherited.append(asyncio.all_tasks(self._loop))
        self._lock, self._loop = threading.Lock(), None
        running.set(None)

    def at_exit(self) -> None:
        """Close the connections that are still open, which would otherwise each print a warning."""

        async def unwind() -> None:
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        if self._loop:
            concurrent.futures.wait([asyncio.run_coroutine_threadsafe(unwind(), self._loop)], _EXIT_SECONDS)


_background = _Background()
os.register_at_fork(after_in_child=_background.after_fork)
atexit.register(_background.at_exit)


class Caller:
    """Remembers the loops that it has used, as a client has a connection to close on each."""

    def __init__(self) -> None:
        self.loops: Loops = set()

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        # Only on its own loop can a sync handler's wait give back its permit.
        loop = attempt.loop if (attempt := running.get()) else _background.loop()
        if loop is _own_loop():
            work.close()
            raise AtfgraphError(
                "atfgraph.sync would block this async handler's event loop. Await app.traverse or atfgraph.Client.",
                code="blocking_call",
            )
        self.loops.add((os.getpid(), loop))
        future = asyncio.run_coroutine_threadsafe(work, loop)
        try:
            if (error := future.exception()) is not None:  # `result` would take a falsy one for success.
                raise error
            return future.result()
        except concurrent.futures.CancelledError:
            raise AtfgraphError("The wait was cut short, as its step or process is ending.", code="cancelled") from None
        finally:
            future.cancel()  # After Ctrl-C, nobody is waiting any longer.

    def wait_on_each(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        started = start_on_each(self.loops, work)
        if _own_loop() is None:
            concurrent.futures.wait(started, _EXIT_SECONDS)


def start_on_each(loops: Loops, work: Callable[[], Coroutine[Any, Any, None]]) -> list[concurrent.futures.Future[None]]:
    here = [loop for pid, loop in loops.copy() if pid == os.getpid() and loop.is_running()]
    return [asyncio.run_coroutine_threadsafe(work(), loop) for loop in here]


def _own_loop() -> asyncio.AbstractEventLoop | None:
    with contextlib.suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None
