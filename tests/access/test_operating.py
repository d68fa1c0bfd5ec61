"""What an operator changes while runs go on: policies, pauses and versions."""

import asyncio
import json

import pytest

from atfgraph import AccessDenied, Agent, NotFound
from tests.support.processes import atfg
from tests.support.waiting import until, until_status, until_steps


async def test_a_change_of_policy_reaches_the_other_server(manual, elsewhere, rule):
    worker = await manual()
    await elsewhere.submit(worker.target)
    await rule("deny")

    async def is_refused():
        (answer,) = await asyncio.gather(elsewhere.submit(worker.target), return_exceptions=True)
        return isinstance(answer, AccessDenied)

    await until(is_refused, "the refusal", 5)


async def test_a_pause_holds_steps_with_no_timeout_running(app, label, serve, client, manual):
    app.skill(name="leaf", timeout_seconds=2)(lambda: "ok")

    @app.traversal(timeout_seconds=3)
    async def parent():
        return await app.traverse("leaf")

    await serve(app)
    assert (await atfg("pause", f"{label}.laef")).returncode == 1
    await atfg("pause", f"{label}.l*")
    handle = await client.submit(f"{label}.parent")
    await until_steps(handle, 2)
    canary = await manual(f"{label}-canary", queue_timeout_seconds=3.5)
    await canary.leave()
    await until_status(await client.submit(canary.target), "timed_out")

    assert (await handle.why())[-1].waiting_on.reason == "paused"
    await atfg("resume", f"{label}.l*")
    assert await handle.result() == "ok"


def versioned(label, version, gate=None):
    app = Agent(label, version=version)
    app.skill(name="leaf")(lambda: version)

    @app.traversal()
    async def parent():
        if gate:
            await gate.wait()
        return [version, await app.traverse("leaf")]

    return app


async def test_in_a_rolling_deploy_each_run_stays_on_its_version_until_it_is_moved(label, serve, client):
    gate = asyncio.Event()
    old = await serve(versioned(label, "1.9.0", gate))
    in_flight = await client.submit(f"{label}.parent")
    await serve(versioned(label, "1.10.0"))
    assert await client.traverse(f"{label}.parent") == ["1.10.0"] * 2
    gate.set()
    assert await in_flight.result() == ["1.9.0"] * 2

    await old.__aexit__()
    stranded = await client.submit(f"{label}.parent", version="1.9.0")
    listed, described = await asyncio.gather(
        atfg("nodes", f"{label}.parent", "--json"), atfg("describe", f"{label}.leaf")
    )
    assert [(each["version"], each["live_workers"], each["unfinished"]) for each in json.loads(listed.stdout)] == [
        ("1.10.0", 1, 0),
        ("1.9.0", 0, 1),
    ]
    assert described.stdout.startswith(f"{label}.leaf 1.10.0: a skill")
    with pytest.raises(NotFound, match="has no version"):
        await Agent("asker").describe(f"{label}.leaf", "9.9")
    assert "Moved 1 steps" in (await atfg("move", label, "--from", "1.9.0", "--to", "1.10.0")).stdout
    assert await stranded.result() == ["1.10.0"] * 2


async def test_parents_of_a_paused_target_leave_their_worker_to_other_work(label, serve, client):
    app = Agent(label, capacity=2, max_waiting=1)
    app.skill(name="paused")(lambda: "late")
    app.skill(name="other")(lambda: "ok")

    @app.traversal()
    async def parent():
        return await app.traverse("paused")

    await serve(app)
    await atfg("pause", f"{label}.paused")
    handles = [await client.submit(f"{label}.parent") for _ in range(4)]

    assert await client.traverse(f"{label}.other") == "ok"
    await atfg("resume", f"{label}.paused")
    assert [await each.result() for each in handles] == ["late"] * 4
