"""Workers and clients on a bad network."""

import asyncio
import logging
import os

import pytest

from atfgraph import AccessDenied, Client, ServerUnavailable, current_context
from atfgraph.testing.server import free_port
from atfgraph.wire import operations as ops
from tests.support.waiting import until, until_status


async def test_a_claim_that_never_arrived_is_handed_back_uncharged(app, serve, client, relay, transport):
    ran = []
    app.skill(name="work", max_recoveries=0)(lambda: ran.append(None))
    await serve(app, endpoint=relay.endpoint())
    relay.drop_reply(b"lease_token")

    handle = await client.submit(f"{app.name}.work")
    await handle.result()

    assert (relay.dropped, len(ran)) == (1, 1)
    assert [each.outcome for each in (await handle.path()).items[0].attempts] == ["handed_back", "completed"]


async def test_failed_renewals_stop_no_handler_and_lose_no_result(app, serve, client, relay, transport, caplog):
    started, release = asyncio.Event(), asyncio.Event()

    @app.skill(max_recoveries=0)
    async def work():
        started.set()
        await release.wait()
        return current_context().attempt

    await serve(app, endpoint=relay.endpoint())
    handle = await client.submit(f"{app.name}.work")
    await started.wait()
    for count in (1, 2, 3):
        relay.drop_reply(b'"held"')
        await until(lambda count=count: relay.dropped == count, "a renewal to be lost")
    release.set()

    assert await handle.result() == 1
    assert "not recorded" not in caplog.text


async def test_a_renewal_that_arrives_after_the_result_harms_nothing(app, serve, client, monkeypatch, caplog):
    started, delayed, completed, replies = asyncio.Event(), asyncio.Event(), asyncio.Event(), []

    @app.skill(max_recoveries=0)
    async def work():
        started.set()
        await delayed.wait()
        return current_context().attempt

    async def renew_late(body):
        delayed.set()
        await completed.wait()
        replies.append(await request(ops.RENEW, body))
        return replies[-1]

    def delaying(operation, body, **options):
        return renew_late(body) if operation is ops.RENEW and started.is_set() else request(operation, body, **options)

    worker = await serve(app)
    request = worker.channel.request
    monkeypatch.setattr(worker.channel, "request", delaying)
    assert await client.traverse(f"{app.name}.work") == 1
    completed.set()
    await until(lambda: len(replies) > 1, "the late renewal, and the next")

    assert replies[0].held == {}
    assert await client.traverse(f"{app.name}.work") == 1
    assert [each.message for each in caplog.records if each.levelno >= logging.WARNING] == []


async def test_a_reconnect_inside_the_lease_runs_no_step_twice(app, serve, client, relay, transport):
    starts, release = [], asyncio.Event()

    @app.skill()
    async def work(n: int):
        starts.append(n)
        await release.wait()

    worker = await serve(app, capacity=30, endpoint=relay.endpoint())
    await serve(app, capacity=5)  # It would take whatever the first one lost.
    handles = []
    for _ in range(5):
        for _ in range(6):
            handles.append(await client.submit(f"{app.name}.work", {"n": len(handles)}))
        relay.cut()
        await until(lambda: len(starts) >= len(handles) and worker.channel.is_open, "the worker to be back")
    release.set()
    await asyncio.sleep(0)
    relay.cut()
    await asyncio.gather(*(handle.result() for handle in handles))

    assert sorted(starts) == list(range(30))


async def test_a_worker_reconnects_from_a_stalled_socket_and_sigterm_still_ends_it(
    processes, label, served, client, relay, server, transport
):
    module = processes.module(label, "@app.skill()\nasync def work(name: str): mark(name); await gate(name)")
    processes.open_gate("open")
    reach = {"ATFGRAPH_SERVER": relay.url, "ATFGRAPH_API_KEY": server.api_key}
    worker = processes.worker(module, "--grace-seconds", "0", **reach)
    await served(f"{label}.work")
    await client.traverse(f"{label}.work", {"name": "open"})

    relay.flowing.clear()
    await until(lambda: "Trying again" in worker.output(), "the worker to give up on the socket")
    relay.flowing.set()
    await client.submit(f"{label}.work", {"name": "shut"})
    await until(lambda: "shut" in processes.marks(), "the worker to be back")

    relay.flowing.clear()
    worker.terminate()
    assert await asyncio.to_thread(worker.wait, 15) == 0


@pytest.mark.own_server(LEASE_SECONDS=6)
async def test_a_worker_keeps_its_leases_through_one_server_while_the_others_hang(app, serve, client, relay, server):
    gate = asyncio.Event()

    @app.skill(max_recoveries=0)
    async def work():
        await gate.wait()

    await serve(app, endpoint=relay.endpoint())
    handle = await client.submit(f"{app.name}.work")
    await until_status(handle, "running")
    relay.hang(but_one_in=4)
    outlived = server.value("SELECT max(expires_at) + interval '7 s' FROM nodes_worker")
    await until(lambda: asyncio.to_thread(server.value, "SELECT atf_now() > %s", outlived), "two leases to pass")
    relay.hang(but_one_in=1)
    relay.cut()
    gate.set()

    assert await handle.result() is None


async def test_an_event_stream_resumes_from_its_cursor(manual, client, relay, server, transport):
    worker = await manual()
    handle = await client.submit(worker.target)
    task, seen = await worker.claim(), []

    async with Client(relay.url, server.api_key) as distant:
        async for event in distant.handle(handle.id).events():
            seen.append(event.sequence)
            if 2 <= event.sequence < 5:
                relay.cut(cleanly=event.sequence == 3)
                await (worker.progress(task, 1) if event.sequence < 4 else worker.complete(task))

    assert seen == [1, 2, 3, 4, 5]


async def test_the_sdk_stays_on_http_when_a_proxy_refuses_the_upgrade(app, serve, client, relay):
    relay.refuses_upgrades = True
    app.skill(name="work")(lambda: "ok")
    worker = await serve(app, endpoint=relay.endpoint())

    assert await client.traverse(f"{app.name}.work") == "ok"
    assert not worker.channel.is_link


@pytest.mark.parametrize("transport", ["http"], indirect=True)
async def test_many_long_waits_over_http_share_a_few_sockets(manual, relay, server, transport):
    worker = await manual(capacity=100)
    async with Client(relay.url, server.api_key) as distant:
        waits = []
        for _ in range(60):
            waits.append(asyncio.ensure_future((await distant.submit(worker.target)).result()))
            await distant.discover("none")
        await until(lambda: len(relay._writers) <= 2 * 20, "sockets to be shared")
        for task in await worker.claim_all(100):
            await worker.complete(task, 1)

        assert await asyncio.gather(*waits) == [1] * 60


async def test_an_absent_server_is_reported_with_what_to_do(monkeypatch, tmp_path):
    monkeypatch.setenv("ATFGRAPH_HOME", str(tmp_path))
    async with Client(f"http://127.0.0.1:{free_port()}", connect_seconds=0.1) as client:
        with pytest.raises(ServerUnavailable, match="atfg server"):
            await client.submit("a.b")


async def test_the_local_key_goes_to_the_local_address_only(relay, server):
    async with Client(relay.url) as elsewhere, Client(server.url.replace("127.0.0.1", "localhost")) as local:
        assert isinstance(await local.runs(), list)
        with pytest.raises(AccessDenied, match="no API key"):
            await elsewhere.runs()
    assert os.stat(server.home.key_file).st_mode & 0o777 == 0o600  # noqa: PTH116


@pytest.mark.own_server
async def test_a_stranger_who_takes_the_port_is_sent_nothing(server, transport):
    received = []

    async def listen(reader, writer):
        received.append(await reader.read(1000))
        writer.close()

    async with Client(reconnect_seconds=1) as client:
        await client.runs()
        await asyncio.to_thread(server.stop, 9)
        async with await asyncio.start_server(listen, "127.0.0.1", server.port):
            with pytest.raises(ServerUnavailable, match="not the server of"):
                await client.submit("a.b", {"private": True})
            await until(lambda: received, "the client's connections to close")

    assert set(received) == {b""}
