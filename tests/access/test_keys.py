"""Keys, and what each sees."""

import asyncio
from datetime import UTC, datetime, timedelta

import aiohttp
import pytest

from atfgraph import AccessDenied, APIError, Client, NotFound, TraversalFailed
from atfgraph.wire import frames
from atfgraph.wire import operations as ops
from atfgraph.wire.access import CreateKey, Greeting, KeyRequest
from atfgraph.wire.fields import Nothing
from atfgraph.wire.policies import ListAudit
from atfgraph.worker import Worker


async def test_revoking_a_key_ends_its_waits_and_streams_and_is_audited(manual, client, client_for, server, transport):
    worker, caller = await manual(), await client_for("caller")
    handle = await caller.submit(worker.target)
    waiting = asyncio.ensure_future(handle.result())
    async with aiohttp.ClientSession(server.url, headers={"Authorization": f"Bearer {caller.key.key}"}) as plain:
        held = asyncio.ensure_future(plain.get(f"/api/v1/steps/{handle.id}?wait=600"))
        stream = await plain.get(f"/api/v1/steps/{handle.id}/events", headers={"Accept": "text/event-stream"})
        await client.request(ops.REVOKE_KEY, KeyRequest(caller.key.name))

        async with asyncio.timeout(8):
            assert ((await held).status, (await stream.text()).count("event:")) == (401, 1)
            with pytest.raises(AccessDenied):
                await waiting
    entries = (await client.request(ops.LIST_AUDIT, ListAudit(limit=2))).items
    assert [(each.actor, each.action, each.subject) for each in entries] == [
        ("key:admin", f"key.{verb}", caller.key.name) for verb in ("revoked", "created")
    ]


async def test_a_key_notes_its_use_and_stops_working_at_its_expiry(client, label, manual):
    worker = await manual()
    key = await client.request(
        ops.CREATE_KEY, CreateKey(label, "caller", expires_at=datetime.now(UTC) + timedelta(seconds=5))
    )
    async with Client(api_key=key.key) as brief:
        handle = await brief.submit(worker.target)
        with pytest.raises(AccessDenied):
            await handle.result(timeout=30)

    assert next(
        each for each in (await client.request(ops.LIST_KEYS, Nothing())).items if each.name == label
    ).last_used_at


async def test_a_worker_key_serves_its_own_labels_with_every_feature_and_no_others(app, serve, client, key_for):
    app.skill(name="leaf")(lambda: "ok")

    @app.traversal()
    async def parent():
        child = await app.submit("leaf")
        joined = await app.join(["leaf", "leaf"], "first_success")
        return [
            await child.result(),
            len(await child.event_log()),
            (await child.path()).items[0].error,
            joined.results[0],
        ]

    app.api_key = (await key_for("worker", ["another"])).key
    with pytest.raises(AccessDenied, match="may not serve"):
        await Worker(app).serve()
    app.api_key = (await key_for("worker", [app.name])).key
    await serve(app)

    assert await client.traverse(f"{app.name}.parent") == ["ok", 3, None, "ok"]


async def test_a_caller_sees_only_the_outline_of_steps_that_it_could_not_have_called(
    app, serve, client, client_for, rule
):
    @app.skill()
    async def secret(fail: bool):
        await app.progress("hush")
        if fail:
            raise LookupError("hush")
        return "hush"

    @app.traversal()
    async def parent():
        await app.traverse("secret", fail=False)
        await app.traverse("secret", fail=True)

    await serve(app)
    caller, other = await client_for("caller"), await client_for("caller")
    await rule("deny", f"key:{caller.key.name}", f"{app.name}.secret")
    with pytest.raises(TraversalFailed) as failure:
        await caller.traverse(f"{app.name}.parent")
    root = caller.handle(failure.value.step_id)
    path = await root.path()
    steps = [caller.handle(step.id) for step in path.items]
    seen = [failure.value.traceback, str(failure.value), path, await caller.runs(), await root.event_log(subtree=True)]
    seen += [[await step.get(), await step.event_log()] for step in steps]

    assert [(step.status, step.error and step.error.code) for step in path.items[1:]] == [
        ("completed", None),
        ("failed", "LookupError"),
    ]
    assert b"hush" not in frames.encode(seen)
    assert b"hush" in frames.encode(await client.handle(root.id).path())
    with pytest.raises(AccessDenied):
        await steps[1].cancel()
    assert await other.runs() == []
    with pytest.raises(NotFound):
        await other.get(root.id)


async def test_an_sdk_that_is_too_old_is_told_so(server, monkeypatch):
    monkeypatch.setattr("atfgraph.transport.carriers.PROTOCOL", 0)
    async with Client() as old:
        with pytest.raises(APIError, match="Upgrade the SDK"):
            await old.request(ops.HELLO, Greeting())


async def test_discovery_shows_a_caller_and_a_node_only_what_each_may_call(app, serve, client, client_for, rule):
    for name, tags in (("open", ["a", "b"]), ("staff", ["a"]), ("human", [])):
        app.skill(name=name, tags=tags)(lambda: None)

    @app.traversal()
    async def look():
        return [each.target.partition(".")[2] for each in await app.discover(f"{app.name}.*")]

    await serve(app)
    caller = await client_for("caller")
    await rule("deny", f"key:{caller.key.name}", f"{app.name}.staff")
    await rule("deny", f"node:{app.name}", f"{app.name}.human")

    assert [each.target.partition(".")[2] for each in await caller.discover(f"{app.name}.*")] == [
        "human",
        "look",
        "open",
    ]
    assert await caller.traverse(f"{app.name}.look") == ["look", "open", "staff"]
    assert [(each.tags, each.live_workers) for each in await client.discover(f"{app.name}.*", tags=["b"])] == [
        (["a", "b"], 1)
    ]
    with pytest.raises(NotFound) as refusal:
        await caller.submit(f"{app.name}.staf")
    assert ".staff" not in str(refusal.value)
    assert await client.discover(f"{app.name}.staff")
