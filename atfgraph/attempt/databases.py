"""Recycle Django's database connections around steps, as Django does around requests, if the program has loaded it."""

import asyncio
import contextlib
import contextvars
import sys
from typing import Any

from atfgraph.replay.hooks import active

_SIGNALS = "django.db.backends.signals"


def _uses_django() -> bool:
    """This module comes with the first backend. It is listed even while another thread is still importing it."""
    return hasattr(sys.modules.get(_SIGNALS), "connection_created") and _django("conf").settings.configured


def _django(name: str) -> Any:
    return sys.modules[f"django.{name}"]


def recycle_connections(*, are_in_use: bool = False) -> bool:
    """Close those of this thread that are broken or, unless in use, too old. Returns whether any is left open."""
    if not _uses_django():
        return False
    connections = _django("db").connections.all(initialized_only=True)
    for connection in connections:
        if connection.connection is None or connection.in_atomic_block:
            continue
        with contextlib.suppress(_django("db").Error):  # It is dropped even if closing it fails.
            if not are_in_use or (connection.errors_occurred and not connection.is_usable()):
                connection.close_if_unusable_or_obsolete()
        connection.health_check_done = False
    return any(connection.connection is not None for connection in connections)


class _SharedThread:
    """The one on which Django runs the queries of all async handlers.

    A thread for each step would mean a connection for each, and thousands of steps may be waiting.
    """

    def __init__(self) -> None:
        self.users: set[object] = set()  # Any of them may be halfway through a cursor.
        self._may_have_connections = True
        self._tasks: set[asyncio.Task[None]] = set()

    def recycle(self) -> asyncio.Task[None] | None:
        """Any query that is made once the task has begun comes after its work."""
        if not (self._may_have_connections and _uses_django()):
            return None
        context = contextvars.copy_context()
        context.run(active.set, None)
        self._tasks.add(task := asyncio.get_running_loop().create_task(self._recycle(), context=context))
        task.add_done_callback(self._tasks.discard, context=context)
        return task

    async def _recycle(self) -> None:
        await sys.modules["asgiref.sync"].sync_to_async(self._recycle_here)(are_in_use=bool(self.users))

    def _recycle_here(self, *, are_in_use: bool) -> None:
        self._may_have_connections = recycle_connections(are_in_use=are_in_use)
        sys.modules[_SIGNALS].connection_created.connect(self._opened)

    def _opened(self, **_: object) -> None:
        self._may_have_connections = True


shared_thread = _SharedThread()
