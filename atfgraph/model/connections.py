"""Keep a pool of HTTP connections for as long as its event loop lives."""

import asyncio
import atexit
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aiohttp import BaseConnector

_Key = tuple[asyncio.AbstractEventLoop, int]

# Pools belong to loops rather than to models, so a model needs no closing and can outlive any loop.
_pools: dict[_Key, tuple["BaseConnector", AsyncGenerator["BaseConnector", None]]] = {}


async def shared_pool(connections_per_host: int) -> "BaseConnector":
    key = (asyncio.get_running_loop(), connections_per_host)
    if key not in _pools:
        _close_pools(exiting=False)
        keeper = _keep_open(key)
        _pools[key] = (await anext(keeper), keeper)
    return _pools[key][0]


async def _keep_open(key: _Key) -> AsyncGenerator["BaseConnector", None]:
    """A loop closes its unfinished generators as it shuts down, which is the only notice that asyncio gives."""
    from aiohttp import TCPConnector

    try:
        async with TCPConnector(limit=0, limit_per_host=key[1]) as pool:
            yield pool
    finally:
        _pools.pop(key, None)


def _close_pools(*, exiting: bool) -> None:
    """Close the pools of loops that were run by hand, and so never closed their generators."""
    for (loop, _), (_, keeper) in list(_pools.items()):
        # RuntimeError: another thread is closing the same pool.
        with suppress(StopIteration, RuntimeError, TimeoutError):
            if loop.is_closed():
                keeper.aclose().send(None)  # With its loop gone, a pool closes without waiting.
            elif exiting and loop.is_running():
                asyncio.run_coroutine_threadsafe(_close(keeper), loop).result(timeout=1)
            elif exiting:
                loop.run_until_complete(_close(keeper))


async def _close(keeper: AsyncGenerator["BaseConnector", None]) -> None:
    await keeper.aclose()


atexit.register(_close_pools, exiting=True)
