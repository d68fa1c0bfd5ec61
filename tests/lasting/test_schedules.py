"""Runs that start later, or again and again."""

import asyncio
import time
from datetime import UTC, datetime

import pytest

from atfgraph import Agent, AtfgraphError
from atfgraph.cron import next_tick
from tests.support.server import Server
from tests.support.waiting import until


def ticks(cron, start, count):
    moment, found = datetime.fromisoformat(start).replace(tzinfo=UTC), []
    for _ in range(count):
        moment = next_tick(cron, "Australia/Sydney", moment)
        found.append(f"{moment:%d %H:%M%z}")
    return found


def test_a_time_that_the_clocks_skip_ticks_just_after_and_one_that_they_repeat_ticks_once():
    assert ticks("30 2 * * *", "2027-10-01T00:00", 3) == ["02 02:30+1000", "03 03:00+1100", "04 02:30+1100"]
    assert ticks("30 2 * * *", "2027-04-02T00:00", 3) == ["03 02:30+1100", "04 02:30+1100", "05 02:30+1000"]
    assert ticks("30 * * * *", "2027-04-03T15:00", 3) == ["04 02:30+1100", "04 02:30+1000", "04 03:30+1000"]
    assert ticks("30 2 * * *", "2027-04-03T16:10", 1) == ["05 02:30+1000"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"schedule": "0 25 * * *"}, "not a schedule"),
        ({"schedule": "0 7 * * *", "timezone": "Brisbane"}, "not a time zone"),
    ],
)
def test_a_wrong_schedule_is_refused_where_it_is_written(app, options, words):
    with pytest.raises(AtfgraphError, match=words):
        app.traversal(name="tick", **options)(lambda: None)


@pytest.mark.own_server
async def test_each_tick_makes_one_run_on_two_servers_and_none_while_the_last_is_going(
    app, serve, client, server, stack, tmp_path
):
    release = asyncio.Event()

    @app.traversal(schedule="0 7 * * *", timezone="Australia/Brisbane", timeout_seconds=None)
    async def report():
        await release.wait()

    server.move_clock((9 * 3600 - round(time.time())) % 86_400)  # To 09:00 UTC, far from a tick.
    stack.enter_context(Server(tmp_path / "second", DATABASE_URL=server.database_url))
    worker = await serve(app)

    async def after(days):
        server.move_clock(days * 86_400)
        await until(lambda: server.value("SELECT next_at > atf_now() FROM nodes_schedule"), "the tick")
        return len(await client.runs()), server.value("SELECT last_outcome FROM nodes_schedule").split()[0]

    assert server.value("SELECT to_char(next_at AT TIME ZONE 'UTC', 'HH24:MI') FROM nodes_schedule") == "21:00"
    assert await after(1) == (1, "Started")
    assert await after(1) == (1, "Skipped")
    release.set()
    (run,) = await client.runs()
    await client.handle(run.id).result()
    assert await after(5) == (2, "Started")
    assert (run.caller, run.labels) == (f"schedule:{app.name}.report", {"schedule": f"{app.name}.report"})

    await worker.__aexit__()
    await serve(Agent(app.name, version="1.1.0"))
    assert server.sql("SELECT FROM nodes_schedule") == []


@pytest.mark.own_server
async def test_a_delayed_run_starts_when_its_time_comes_and_keeps_its_place_in_its_session(manual, client, server):
    worker = await manual(queue_timeout_seconds=1)
    plain = await client.submit(worker.target, delay=3600)
    first, second = [await client.submit(worker.target, session_id="s", delay=delay) for delay in (7200, None)]
    assert await worker.claim_all(5) == []
    assert [(await each.get()).waiting_on.reason for each in (plain, first, second)] == ["delay", "delay", "session"]

    server.move_clock(3600)
    assert (await worker.claim()).step_id == plain.id
    server.move_clock(3600)
    await worker.complete(task := await worker.claim())
    assert [task.step_id, (await worker.claim()).step_id] == [first.id, second.id]
