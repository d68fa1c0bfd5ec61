"""Tell whether a handler can do nothing until it is given an input. When in doubt, it is busy."""

import asyncio
from collections.abc import Collection, Container
from typing import Any

from atfgraph.replay.branches import Branch


def are_idle(branches: Collection[Branch]) -> bool:
    """Say whether each branch waits for a call, is declared idle, or joins others that do."""
    tasks = {id(branch.task) for branch in branches}
    return all(each.is_waiting or each.is_declared_idle or _joins(each.task, tasks) for each in branches)


def _joins(task: "asyncio.Task[Any] | None", tasks: Container[int]) -> bool:
    """Only the ways of joining that are known here count. A queue or an event could be fed by anything."""

    def is_ours(future: Any) -> bool:
        gathered = getattr(future, "_children", None)
        return all(map(is_ours, gathered)) if gathered is not None else id(future) in tasks or future.done()

    waiter = getattr(task, "_fut_waiter", None)
    if task is None or waiter is None or waiter.done():
        return False
    coroutine: Any = task.get_coro()
    while getattr(getattr(coroutine, "cr_await", None), "cr_frame", None):
        coroutine = coroutine.cr_await
    frame = getattr(coroutine, "cr_frame", None)
    match frame and (frame.f_globals.get("__name__"), frame.f_code.co_name):
        case "asyncio.tasks", "_wait":
            return all(map(is_ours, frame.f_locals["fs"]))  # type: ignore[union-attr]
        case "asyncio.tasks", "wait_for":
            return is_ours(frame.f_locals["fut"])  # type: ignore[union-attr]
        case "asyncio.taskgroups" | "anyio._backends._asyncio", "__aexit__" | "_aexit":
            return True
    return is_ours(waiter)
