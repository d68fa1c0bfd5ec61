"""More is asked of a server than it can do, and its memory stays bounded."""

import asyncio
import contextlib
import json
import os
import resource
import subprocess
import uuid
from collections import Counter

import aiohttp
import psutil
import pytest

from atfgraph import APIError, Client, ServerUnavailable
from atfgraph.wire import frames
from atfgraph.wire import operations as ops
from atfgraph.wire.access import Greeting
from tests.support.server import Server
from tests.support.waiting import until

pytestmark = pytest.mark.own_server(LEASE_SECONDS=60)


@contextlib.contextmanager
def frozen_database(server):
    backends = psutil.Process(server.postgres_pid).children()
    try:
        for backend in backends:
            backend.suspend()
        yield
    finally:
        for backend in backends:
            with contextlib.suppress(psutil.NoSuchProcess):
                backend.resume()


@pytest.fixture
def growth(server):
    """How many MiB the server has gained since the test began."""
    process = psutil.Process(server.process.pid)
    start = process.memory_info().rss
    return lambda: (process.memory_info().rss - start) / 2**20


async def test_a_link_that_floods_a_stalled_server_is_slowed_and_all_is_done_in_the_end(manual, http, server, growth):
    worker, sent = await manual(), []
    frame = json.dumps(
        [{"id": 0, "op": "submit", "request": {"target": worker.target, "input": {"pad": "x" * 900}}}] * 1000
    )

    async def flood(link):
        while True:
            await link.send_str(frame)
            sent.append(None)

    async with http.ws_connect("/api/v1/link") as link:
        with frozen_database(server):
            flooding, count = asyncio.ensure_future(flood(link)), -1
            while count != (count := len(sent)):
                await asyncio.wait([flooding], timeout=0.5)
            assert count < 40
            assert growth() < 100
            flooding.cancel()
        await until(lambda: server.value("SELECT count(*) FROM runs_step") >= count * 1000, "the backlog", 60)


async def test_past_its_backlog_a_server_says_429_and_the_sdk_waits_that_out(manual, http, server, client, stack):
    worker = await manual()
    frame = json.dumps([{"id": 0, "op": "submit", "request": {"target": worker.target}}] * 1000)
    links = [await stack.enter_async_context(http.ws_connect("/api/v1/link")) for _ in range(32)]
    with frozen_database(server):
        for link in links:
            await link.send_str(frame)
            # One at a time, so that the engine has taken its last batch before the backlog reaches the limit.
            await http.get("/api/v1/hello")

        async def refusal():
            reply = await http.post("/api/v1/steps", json={"target": "no.such", "input": []})
            return reply.status == 429 and reply

        assert (await until(refusal, "a 429")).headers["Retry-After"] == "1"
        patient = asyncio.ensure_future(client.submit(worker.target))
        await asyncio.gather(asyncio.sleep(0), client.request(ops.HELLO, Greeting()))  # In the frame of the refusal.

    assert await patient


async def test_readers_that_stop_reading_leave_memory_flat_and_harm_nobody(
    app, serve, client, http, console, server, growth
):
    text, process = "x" * 2_000_000, psutil.Process(server.process.pid)
    app.skill(name="echo")(lambda text, n: text)

    @app.traversal()
    async def chatter():
        for n in range(100):
            await app.progress(text)
            if n % 2:
                await app.traverse("echo", text=text, n=n)
        return text

    async def has_sent_all_it_will():
        process.cpu_percent()
        await asyncio.sleep(0.5)
        return process.cpu_percent() < 10

    async def unread_link():
        link = await http.ws_connect("/api/v1/link", max_msg_size=0)
        await link.send_json(asks)
        link._conn.transport.pause_reading()
        return link

    await serve(app)
    handle = await client.submit(f"{app.name}.chatter")
    await handle.result()
    asks = [{"id": n + 1, "op": "get_step", "request": {"step_id": handle.id}} for n in range(1000)]
    readers = []  # All stay open, so that none can use what another has freed.
    # A stream is due 200 MB. The others are due 2,000 MB, of which the server holds 72 MiB at most.
    for most, opening in (
        (50, lambda: console.get(f"/runs/{handle.id}/download/")),
        (50, lambda: http.get(f"/api/v1/steps/{handle.id}/events", headers={"Accept": "text/event-stream"})),
        (250, lambda: http.post("/api/v1/batch", json=asks, headers={"Accept": frames.STREAM_TYPE})),
        (250, lambda: http.post("/api/v1/batch", json=asks)),
        (250, unread_link),
    ):
        before = growth()
        readers.append(await opening())
        await until(has_sent_all_it_will, "the server to go quiet")
        assert await handle.result() == text
        assert growth() - before < most, readers[-1]

    assert len((await readers[0].json())["steps"]) == 51
    plain = Counter(answer["status"] for answer in await readers[3].json())
    assert plain == {200: 18, 413: 982}


async def test_a_hundred_thousand_children_of_one_parent_are_taken_in_bounded_memory(manual, client, server, growth):
    worker = await manual()
    handle = await client.submit(worker.target)
    parent = await worker.claim()

    await asyncio.gather(*(worker.child(parent, str(n)) for n in range(100_000)))

    assert server.value("SELECT count(*) FROM runs_step WHERE parent_id = %s", handle.id) == 100_000
    assert growth() < 100
    assert await client.submit(worker.target)


async def test_two_thousand_idle_links_are_cheap(http, client, growth, stack):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    for _ in range(20):
        await asyncio.gather(
            *(
                stack.enter_async_context(
                    http.ws_connect("/api/v1/link", timeout=aiohttp.ClientWSTimeout(ws_close=0.1))
                )
                for _ in range(100)
            )
        )

    assert await client.runs() == []
    assert growth() < 150


async def test_a_full_disk_gives_errors_and_never_a_false_acknowledgement(tmp_path, manual, label):
    """Needs the right to mount a small file system."""
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=150m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("this user cannot mount a file system")
    full, acknowledged = Server(disk / "home"), []
    full.log_file = tmp_path / "full.log"
    try:
        with full:
            async with Client(full.url, full.api_key, reconnect_seconds=0.1) as hasty:
                worker = await manual(client=hasty)
                with pytest.raises((APIError, ServerUnavailable)):  # noqa: PT012
                    for _ in range(200):
                        input = {"noise": os.urandom(400_000).hex(), "mark": str(uuid.uuid4())}
                        acknowledged.append((await hasty.submit(worker.target, input), input["mark"]))
        subprocess.run(["mount", "-o", "remount,size=400m", disk], check=True)
        with full:
            async with Client(full.url, full.api_key) as client:
                marks = [
                    (await client.handle(handle.id).event_log())[0].data["input"]["mark"] for handle, _ in acknowledged
                ]
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)

    assert marks == [mark for _, mark in acknowledged] != []
