"""What an earlier release stored goes on working."""

import asyncio

import pytest

from tests.support.processes import atfg
from tests.support.waiting import until_steps


@pytest.mark.own_server
async def test_waits_that_were_open_before_listeners_were_listed_get_their_signals(app, serve, client, server):
    @app.traversal()
    async def child():
        return await app.wait_for("word")

    @app.traversal()
    async def parent():
        return await asyncio.gather(app.wait_for("word"), app.traverse("child"))

    worker = await serve(app)
    handle = await client.submit(f"{app.name}.parent")
    await until_steps(handle, 2, target="signal", waits=True)
    await worker.__aexit__()
    await asyncio.to_thread(server.stop)
    undone = await atfg("manage", "migrate", "runs", "0003")
    assert "Unapplying runs.0004" in undone.stdout, undone.stderr
    await asyncio.to_thread(server.start)

    await client.handle((await handle.path()).items[1].id).signal("word", "below")
    await handle.signal("word", "above")
    await serve(app)

    assert await handle.result() == ["above", "below"]
