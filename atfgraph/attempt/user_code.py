"""Call a handler's function, and clear up what ordinary Python may leave behind it."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from typing import Any

from atfgraph.attempt.databases import recycle_connections, shared_thread
from atfgraph.attempt.forks import exit_if_forked

Outcome = tuple[Any, BaseException | None]


def call_on_thread(function: Callable[[], Any]) -> Outcome:
    process_id = os.getpid()
    outcome: Outcome
    try:
        recycle_connections()
        outcome = function(), None
    except BaseException as error:
        outcome = None, error
    exit_if_forked(process_id, outcome[1])
    recycle_connections()
    return outcome


async def call_on_loop(function: Callable[[], Awaitable[Any]]) -> Any:
    if not shared_thread.users and (recycling := shared_thread.recycle()):
        await asyncio.shield(recycling)
    process_id = os.getpid()
    shared_thread.users.add(user := object())
    try:
        value = await function()
    except GeneratorExit:  # It is being collected, perhaps with no loop running.
        shared_thread.users.discard(user)
        raise
    except BaseException as error:
        _leave(user, process_id, error)
        raise
    _leave(user, process_id, None)
    return value


def _leave(user: object, process_id: int, error: BaseException | None) -> None:
    exit_if_forked(process_id, error)
    shared_thread.users.discard(user)
    shared_thread.recycle()
