"""The server or its database goes away."""

import asyncio
import contextlib
import os
import signal

import psycopg
import pytest

from atfgraph import Client, ServerUnavailable, current_context
from tests.support.server import Server
from tests.support.waiting import until, until_status


@pytest.fixture
async def fifty_running(app, serve, client):
    """Returns a function that lets them finish, and returns the attempt that each finished on."""
    started, release = [], asyncio.Event()

    @app.skill(max_recoveries=0)
    async def work():
        started.append(None)
        await release.wait()
        return current_context().attempt

    await serve(app, capacity=50)
    results = asyncio.gather(*(client.traverse(f"{app.name}.work") for _ in range(50)))
    await until(lambda: len(started) == 50, "fifty running steps")

    async def finish():
        release.set()
        return await results

    return finish


@pytest.mark.own_server
async def test_an_outage_does_not_run_down_the_clock_of_a_handler_that_is_waiting_for_the_server(
    app, serve, client, server
):
    started, is_down = [], asyncio.Event()

    @app.skill(timeout_seconds=None)
    async def leaf():
        started.append(None)
        await is_down.wait()

    @app.traversal(timeout_seconds=4)
    async def calling():
        await app.traverse("leaf")
        await app.progress("Carrying on")

    @app.skill(timeout_seconds=4)
    async def writing():
        await leaf()
        await app.progress("Sent into the outage")
        await app.progress("Carrying on")

    await serve(app)
    handles = [await client.submit(f"{app.name}.{name}") for name in ("calling", "writing")]
    await until(lambda: len(started) == 2, "both to be running")
    server.process.send_signal(signal.SIGSTOP)
    is_down.set()
    await asyncio.sleep(4.5)
    server.process.send_signal(signal.SIGCONT)

    assert await asyncio.gather(*(each.result() for each in handles), return_exceptions=True) == [None, None]


async def outlast_the_grace(server):
    since = """
        SELECT min(unbroken_since) < atf_now() - %s * interval '1.5 s' FROM runs_server
        WHERE beat_at > atf_now() - interval '0.5 s'
    """
    await until(lambda: server.value(since, server.lease), "the sweep to be free to expire leases")


@pytest.mark.own_server(LEASE_SECONDS=2)
async def test_steps_and_their_callers_ride_out_a_killed_server(server, fifty_running, transport):
    await asyncio.to_thread(server.stop, signal.SIGKILL)
    await asyncio.sleep(3 * server.lease)  # The length of the outage.
    await asyncio.to_thread(server.start)
    await outlast_the_grace(server)

    assert await fifty_running() == [1] * 50


@pytest.mark.own_server(LEASE_SECONDS=2)
async def test_steps_ride_out_a_database_that_goes_away_under_a_living_server(server, app, serve, tmp_path, stack):
    """A second server uses the embedded database as its outside one, through a link that the test can move."""
    sockets = Server.database_url.fget(server).partition("@")[2].partition("/")[0].replace("%2F", "/")
    link = f"{sockets}-link"
    os.symlink(sockets, link)  # noqa: PTH211
    stack.callback(os.unlink, link)
    url = server.database_url.replace(sockets.replace("/", "%2F"), link.replace("/", "%2F"))
    front = stack.enter_context(Server(tmp_path / "front", LEASE_SECONDS=2, DATABASE_URL=url))
    app.server, app.api_key, started, release = front.url, server.api_key, [], asyncio.Event()

    @app.skill(max_recoveries=0)
    async def work():
        started.append(None)
        await release.wait()
        return current_context().attempt

    await serve(app, capacity=50)
    results = asyncio.gather(*(app.traverse("work") for _ in range(50)))
    await until(lambda: len(started) == 50, "fifty running steps")
    await asyncio.to_thread(server.stop)
    during = asyncio.ensure_future(app.traverse("work"))
    await asyncio.sleep(3 * server.lease)  # The length of the outage.
    await asyncio.to_thread(server.start, "--no-sweep")
    os.unlink(link)  # noqa: PTH108
    os.symlink(server.database_url.partition("@")[2].partition("/")[0].replace("%2F", "/"), link)  # noqa: PTH211
    await outlast_the_grace(server)
    release.set()

    assert [*await results, await during] == [1] * 51
    assert front.errors() == []
    await app.client.close()


@pytest.mark.own_server
async def test_sigterm_in_the_middle_of_a_commit_loses_nothing_that_was_acknowledged(manual, client, server):
    server.sql("""
        CREATE FUNCTION pass_gate() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(7); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON runs_step INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION pass_gate();
    """)
    worker, acknowledged = await manual(), []

    async def submit_until_refused():
        async with Client(reconnect_seconds=0) as hasty:
            with pytest.raises(ServerUnavailable):  # noqa: PT012
                while True:
                    acknowledged.append((await hasty.submit(worker.target)).id)

    submitting = asyncio.gather(*(submit_until_refused() for _ in range(8)))
    await until(lambda: len(acknowledged) > 200, "some load")
    with contextlib.closing(psycopg.connect(server.database_url)) as gate:
        gate.execute("SELECT pg_advisory_lock(7)")
        patient = asyncio.ensure_future(client.submit(worker.target, session_id="patient"))
        await until(lambda: server.sql("SELECT FROM pg_locks WHERE objid = 7 AND NOT granted"), "a commit to be held")
        await asyncio.to_thread(server.stop)
    await submitting
    await asyncio.to_thread(server.start)

    assert [((await patient).id,)] == server.sql("SELECT id::text FROM runs_step WHERE session_id = 'patient'")
    assert set(acknowledged) <= {row[0] for row in server.sql("SELECT id::text FROM runs_step")}


@pytest.mark.own_server
async def test_a_mass_of_expired_leases_drains_in_batches_while_new_runs_finish(manual, app, serve, client, server):
    app.skill(name="quick")(lambda: "ok")
    await serve(app)
    worker = await manual(f"{app.name}-doomed", capacity=100_000)
    await asyncio.gather(*(client.submit(worker.target) for _ in range(100_000)))
    while await worker.claim_all(100_000):
        pass

    def leases():
        return server.value("SELECT count(*) FROM runs_lease WHERE worker_id = %s", worker.id)

    await until(lambda: leases() < 100_000, "the sweep to begin")
    assert await client.traverse(f"{app.name}.quick") == "ok"
    assert leases() > 0
    await until(lambda: leases() == 0, "the sweep to end", 60)
    assert server.value("SELECT count(*) FROM runs_queueentry") == 100_000


@pytest.mark.own_server
async def test_a_long_backoff_ends_when_the_clock_reaches_it(manual, client, server):
    worker = await manual(max_attempts=2)
    handle = await client.submit(worker.target)
    await worker.fail(await worker.claim(), retryable=True, retry_after=86_400)
    assert await worker.claim_all(1) == []

    server.move_clock(86_400)

    assert (await worker.claim()).attempt == 2
    await until_status(handle, "running")
