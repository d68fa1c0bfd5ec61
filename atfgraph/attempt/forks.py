"""Keep a forked child from acting as the worker that it is a copy of."""

import contextlib
import os
import signal
import sys
import threading
import traceback
from asyncio import AbstractEventLoop
from collections.abc import Callable

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def stop_on_signals(loop: AbstractEventLoop, stop: Callable[[], None]) -> None:
    """Call `stop` at SIGTERM or SIGINT. A forked child gets back the handlers that there were before.

    With the loop's it would ignore the signal, and pass it to this process through the socket that the two share.
    """
    earlier = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    for number in _STOP_SIGNALS:
        loop.add_signal_handler(number, stop)
    ours = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    forking = threading.local()

    def block() -> None:  # A child can be signalled before it has run any Python.
        forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, forking.mask)

    def detach() -> None:
        if ours:  # What this child sets up is for its own children to inherit.
            signal.set_wakeup_fd(-1)
        while ours:
            number, handler = ours.popitem()
            if signal.getsignal(number) is handler:
                signal.signal(number, earlier[number] or signal.SIG_DFL)
        unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=detach)


def exit_if_forked(process_id: int, error: BaseException | None) -> None:
    """End a child of `os.fork` that has left its handler, as Python would. It must not report the step's outcome."""
    if os.getpid() == process_id:
        return
    status = error.code if isinstance(error, SystemExit) else error
    with contextlib.suppress(OSError, ValueError):
        if isinstance(status, BaseException):
            traceback.print_exception(status)
        elif isinstance(status, str):
            sys.stderr.write(f"{status}\n")
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status if isinstance(status, int) else int(status is not None))
