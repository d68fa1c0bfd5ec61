"""Route what a handler asks of the event loop to its scheduler, and everything else to the loop itself.

Handlers share the real loop, since pools that were opened in a `lifespan` belong to it.
"""

import asyncio
import functools
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextvars import Context, ContextVar, copy_context
from types import FrameType, ModuleType
from typing import Any, Generic, Protocol, TypeVar


class Clock(Protocol):
    is_ahead: bool

    def time(self, frame: FrameType) -> float: ...

    def arm(
        self, frame: FrameType, time: float, is_delay: bool, callback: Any, args: Any, context: Context | None
    ) -> Any: ...


class Receiver(Protocol):
    """A scheduler, as the hooks see it."""

    ready: int

    @property
    def timers(self) -> Clock: ...

    def spawn(self, coroutine: Any, frame: FrameType, options: dict[str, Any]) -> "asyncio.Task[Any]": ...

    def callback_ended(self) -> None: ...

    def callback_cancelled(self) -> None: ...


R = TypeVar("R", bound=Receiver)


class Activation(Generic[R]):
    """Puts code under a scheduler, which is made at first need: many handlers return without ever needing one."""

    __slots__ = ("_make", "hooks", "made")

    def __init__(self, hooks: "Hooks", make: Callable[[], R]) -> None:
        self.hooks: Hooks | None = hooks  # None once it has ended.
        self.made: R | None = None
        self._make = make

    def scheduler(self) -> R:
        if self.made is None:
            self.made = self._make()
        return self.made

    def end(self) -> None:
        self.hooks = None
        del self._make


active: ContextVar[Activation[Any] | None] = ContextVar("atfgraph_activation", default=None)


def is_scheduled() -> bool:
    """Say whether the running code is a handler's, outside the body of any call."""
    activation = active.get()
    return activation is not None and activation.hooks is not None


class _Callback:
    """One of a handler's ready callbacks, and the handle to it."""

    __slots__ = ("args", "function", "handle", "receiver")

    def __init__(self, receiver: Receiver, function: Callable[..., object], args: tuple[Any, ...]) -> None:
        self.receiver: Receiver | None = receiver
        self.function, self.args = function, args
        self.handle: asyncio.Handle | None = None

    def __call__(self) -> None:
        receiver, self.receiver, self.handle = self.receiver, None, None
        try:
            self.function(*self.args)
        finally:
            if receiver:
                receiver.callback_ended()

    def cancel(self) -> None:
        if self.handle and (receiver := self.receiver):
            self.receiver = None
            self.handle.cancel()
            receiver.callback_cancelled()

    def cancelled(self) -> bool:
        return self.handle is not None and self.handle.cancelled()


class Hooks:
    """Set on one loop, for good. The attributes whose names begin with `real_` are the loop's own methods."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.neutral = Context()  # For callbacks that are no handler's. A loop's do not nest, so they can share it.
        self.real_call_soon, self.real_time = loop.call_soon, loop.time
        self._call_later, self._call_at = loop.call_later, loop.call_at
        self.real_create_task, self._run_in_executor = loop.create_task, loop.run_in_executor
        for name in ("call_soon", "call_later", "call_at", "time", "create_task", "run_in_executor"):
            setattr(loop, name, getattr(self, name))
        _order_as_completed()

    @classmethod
    def of(cls, loop: asyncio.AbstractEventLoop) -> "Hooks":
        hooks = getattr(loop, "_atfgraph_hooks", None)
        if hooks is None:
            hooks = loop._atfgraph_hooks = cls(loop)  # type: ignore[attr-defined]
        return hooks

    def real_call_later(self, delay: float, callback: Callable[..., object], *args: Any) -> asyncio.TimerHandle:
        """From outside any handler, as a loop's `call_later` may use its other methods, which are hooked."""
        if active.get():
            return Context().run(self.real_call_later, delay, callback, *args)
        return self._call_later(delay if delay > 0 else 0, callback, *args, context=self.neutral)

    def _receiver(self, context: Context | None) -> Receiver | None:
        activation = active.get() if context is None else context.get(active)
        return activation.scheduler() if activation and activation.hooks is self else None

    def call_soon(self, callback: Callable[..., object], *args: Any, context: Context | None = None) -> Any:
        activation = active.get() if context is None else context.get(active)  # Written out, for speed.
        if activation is None or activation.hooks is not self:
            return self.real_call_soon(callback, *args, context=context)
        receiver = activation.made or activation.scheduler()
        counted = _Callback(receiver, callback, args)
        counted.handle = self.real_call_soon(counted, context=context)
        receiver.ready += 1
        return counted

    def call_later(self, delay: float, callback: Any, *args: Any, context: Context | None = None) -> Any:
        if receiver := self._receiver(context):
            return receiver.timers.arm(sys._getframe(1), delay, True, callback, args, context)
        return self._call_later(delay, callback, *args, context=context)

    def call_at(self, when: float, callback: Any, *args: Any, context: Context | None = None) -> Any:
        if receiver := self._receiver(context):
            return receiver.timers.arm(sys._getframe(1), when, False, callback, args, context)
        return self._call_at(when, callback, *args, context=context)

    def time(self) -> float:
        activation = active.get()
        if (
            activation is None
            or activation.hooks is not self
            or not (activation.made and activation.made.timers.is_ahead)
        ):
            return self.real_time()
        time: float = activation.made.timers.time(sys._getframe(1))
        return time

    def create_task(self, coroutine: Any, **options: Any) -> "asyncio.Task[Any]":
        if receiver := self._receiver(options.get("context")):
            options.pop("eager_start", None)  # Its first step would run inside its parent's.
            return receiver.spawn(coroutine, sys._getframe(1), options)
        return self.real_create_task(coroutine, **options)

    def run_in_executor(self, executor: Executor | None, function: Any, *args: Any) -> "asyncio.Future[Any]":
        """Unlike `to_thread`, this would leave the handler's context behind, and calls from the thread with it."""
        if self._receiver(None) and (executor is None or type(executor) is ThreadPoolExecutor):
            return self._run_in_executor(executor, copy_context().run, function, *args)
        return self._run_in_executor(executor, function, *args)


@functools.cache
def _order_as_completed() -> None:
    """`asyncio.as_completed` starts its coroutines in the order of a set, which is another in each pass."""
    unordered = asyncio.as_completed

    @functools.wraps(unordered)
    def as_completed(fs: Iterable[Any], *, timeout: float | None = None) -> Any:
        if is_scheduled() and not (asyncio.isfuture(fs) or asyncio.iscoroutine(fs)):
            fs = [asyncio.ensure_future(each) for each in dict.fromkeys(fs)]
        return unordered(fs, timeout=timeout)

    for module in list(sys.modules.values()):  # With those that have imported it by name.
        names = vars(module) if type(module) is ModuleType else {}  # Another kind may load itself when looked at.
        if names.get("as_completed") is unordered:
            names["as_completed"] = as_completed
