"""`atfgraph.sync`."""

import asyncio
import gc
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.http import JsonResponse
from django.test import Client as Browser
from django.urls import path

import atfgraph
from atfgraph import TraversalCancelled, TraversalFailed, WaitTimeout, sync
from tests.support.processes import run
from tests.support.waiting import until


@pytest.fixture
async def node(app, serve):
    @app.skill()
    async def double(n: int):
        await app.progress("doubling")
        return 2 * n

    @app.traversal()
    async def wait():
        return await app.wait_for("go")

    await serve(app)
    return app.name


@pytest.fixture
def blocking(server):
    with sync.Client() as client:
        yield client


@pytest.mark.parametrize("name", ["Client", "Handle"])
def test_it_has_every_method_of_the_async_one(name):
    def methods(kind):
        return {each for each in dir(kind) if callable(getattr(kind, each)) and not each.startswith("_")}

    assert methods(getattr(sync, name)) == methods(getattr(atfgraph, name)) - {"channel"}


async def test_a_handle_gives_events_results_and_errors(node, blocking):
    def use():
        handle = blocking.submit(f"{node}.double", {"n": 2})
        assert [event.type for event in handle.events()] == ["queued", "started", "progress", "completed"]
        assert blocking.handle(handle.id).result() == 4

        waiting = blocking.submit(f"{node}.wait")
        with pytest.raises(WaitTimeout):
            waiting.result(timeout=0.05)
        waiting.cancel()
        with pytest.raises(TraversalCancelled):
            waiting.result()
        again = waiting.retry()
        again.signal("go", "gone")
        return again.result()

    assert await asyncio.to_thread(use) == "gone"


async def test_threads_share_one_client(node, blocking):
    def use():
        with ThreadPoolExecutor(16) as pool:
            return list(pool.map(lambda n: blocking.traverse(f"{node}.double", {"n": n}), range(100)))

    assert await asyncio.to_thread(use) == list(range(0, 200, 2))


def view(request, node):
    return JsonResponse({"result": sync.Client().traverse(f"{node}.double", {"n": 21})})


urlpatterns = [path("<node>/", view)]


async def test_a_django_view_that_never_closes_its_client_leaks_no_socket(node, relay, server, settings, monkeypatch):
    settings.ROOT_URLCONF, settings.MIDDLEWARE = __name__, []
    monkeypatch.setenv("ATFGRAPH_SERVER", relay.url)
    monkeypatch.setenv("ATFGRAPH_API_KEY", server.api_key)

    response = await asyncio.to_thread(Browser().get, f"/{node}/")
    gc.collect()

    assert response.json() == {"result": 42}
    await until(lambda: not relay._writers, "its sockets to close")


async def test_parent_and_child_both_carry_on_after_a_fork_and_exit_quietly(node):
    script = f"""
        import os, sys
        from atfgraph.sync import Client

        client = Client()
        handle = client.submit("{node}.double", {{"n": 1}})
        if os.fork() == 0:
            print(handle.result(), client.traverse("{node}.double", {{"n": 2}}), flush=True)
            sys.exit()
        assert os.wait()[1] == 0
        print(client.traverse("{node}.double", {{"n": 3}}, timeout=5))
    """
    done = await run(sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(script))

    assert (done.stdout, done.stderr) == ("2 4\n6\n", "")


async def test_a_sync_handler_that_waits_with_it_frees_its_permit(app, serve, client):
    @app.skill()
    def outer():
        with sync.Client() as inside:
            return inside.traverse(f"{app.name}.inner")

    @app.skill()
    def inner():
        return "reached"

    await serve(app, capacity=1)

    assert await client.traverse(f"{app.name}.outer", timeout=30) == "reached"


async def test_an_async_handler_is_told_not_to_block_its_loop(app, serve, client, blocking):
    @app.skill()
    async def careless():
        blocking.runs()

    await serve(app)

    with pytest.raises(TraversalFailed, match=r"Await app\.traverse"):
        await client.traverse(f"{app.name}.careless")


UNDER_GEVENT = """
import sys
if sys.argv[2] == "imported first":
    import atfgraph.sync
from gevent import monkey
monkey.patch_all()
import asyncio, os, gevent
from atfgraph.sync import Client

client = Client()

def view(n):
    doubled = [client.traverse(sys.argv[1], {"n": n}) for _ in range(5)]
    assert asyncio._get_running_loop() is None  # Or Django would refuse every query.
    return doubled == [2 * n] * 5

def serve():
    return all(each.get() for each in [gevent.spawn(view, n) for n in range(20)])

assert serve()
child = os.fork()
served = serve()
if child == 0:
    os._exit(0 if served else 1)
print(served, os.waitpid(child, 0)[1], asyncio.run(asyncio.sleep(0, "own loop")))
"""


@pytest.mark.parametrize("order", ["patched first", "imported first"])
async def test_greenlets_share_a_client_across_a_fork_and_none_seems_to_be_async(node, order):
    ended = await run(sys.executable, "-c", UNDER_GEVENT, f"{node}.double", order)

    assert (ended.stdout, ended.stderr) == ("True 0 own loop\n", "")
