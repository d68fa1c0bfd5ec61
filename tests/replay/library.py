"""Stands for an installed HTTP client: it has timers of its own, and a pool that it starts at first use."""

import asyncio

import anyio


async def request(world):
    if world.pool is None:
        world.pool = asyncio.create_task(_keep_alive())
        async with asyncio.timeout(300):
            await asyncio.create_task(world.plain_io())
    if world.chance.random() < 0.2:
        await asyncio.sleep(0.003)
    with anyio.fail_after(300):
        await world.plain_io()


async def _keep_alive():
    for _ in range(3):
        await asyncio.sleep(0.01)


for _function in (request, _keep_alive):
    _function.__code__ = _function.__code__.replace(co_filename="site-packages/library.py")
