import asyncio
import time

import pytest

from atfgraph import current_context
from atfgraph.testing import Sandbox
from tests.asking.fixtures import until_parked
from tests.support.waiting import forever, until


class Passes:
    """A handler calls `enter()` first, and can then behave as if the world had changed before its replay."""

    count = 0

    def enter(self):
        self.count += 1
        return self.count > 1


@pytest.fixture
def passes():
    return Passes()


@pytest.fixture
def booked(app):
    """Gives the node `echo`, and `book`, whose inputs this lists."""
    booked = []

    @app.skill
    async def echo(value, after: float = 0):
        await asyncio.sleep(after)
        return value

    @app.skill
    async def book(what):
        booked.append(what)
        return what

    return booked


@pytest.fixture(params=["sandbox", "server"])
def replayed(request, app, stack):
    """`await replayed(handler)` runs it up to its `app.wait_for("go")`, then replays it, and returns its result."""
    if request.param == "server":
        server, client, serve = map(request.getfixturevalue, ("server", "client", "serve"))

    async def run(handler, **options):
        app.traversal(name="main", **options)(handler)
        if request.param == "server":
            await serve(app, warm_seconds=0.05)
        host = client if request.param == "server" else await stack.enter_async_context(Sandbox(app, replay=True))
        handle = await host.submit(f"{app.name}.main")

        async def is_at_go():
            signals = await handle.path(status="queued", target="signal", waits=True)
            return signals.items or (await handle.path(status="failed", target=f"{app.name}.main")).items

        if (await until(is_at_go, "the wait"))[0].kind == "signal":
            await (until_parked(server, handle) if request.param == "server" else host.settle())
            await handle.signal("go")
        return await handle.result(timeout=25)

    return run


@pytest.fixture
def run(app, client, serve):
    """`await run(handler)` returns its result on a server."""

    async def run(handler, **options):
        app.traversal(name="main", **options)(handler)
        await serve(app)
        return await client.traverse(f"{app.name}.main", timeout=25)

    return run


async def crash_once():
    """Lose the first attempt, with whatever of its tape has not been saved."""
    if current_context().attempt == 1:
        asyncio.current_task().cancel()
        await forever()


def plain_io(seconds):
    """A wait that the scheduler knows nothing of."""

    return asyncio.to_thread(time.sleep, seconds)
