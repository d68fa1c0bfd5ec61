"""A new run that reuses what an old one completed."""

import asyncio
import contextlib
import uuid

import pytest

from atfgraph import AccessDenied, ConflictError, TraversalFailed, WaitTimeout, current_context
from atfgraph.wire import operations as ops
from atfgraph.wire.policies import AccessPolicy
from tests.support.waiting import forever, until_status, until_steps


@pytest.fixture
def ran(app):
    """`leaf` fails for the names in `ran.broken`."""

    class Ran(list):
        broken = ()

    ran = Ran()

    @app.skill()
    async def leaf(name: str):
        ran.append(name)
        if name in ran.broken:
            raise ConnectionError(name)
        return name * 20_000 if name == "big" else name

    return ran


async def test_a_retry_reuses_completed_steps_at_any_depth_with_values_signals_and_approvals(
    app, serve, client, ran, pending, transport
):
    keys = []

    @app.traversal()
    async def inner():
        keys.append(current_context().idempotency_key)
        return [len(await app.traverse("leaf", name="big")), await app.traverse("leaf", name="flaky")]

    @app.traversal()
    async def outer():
        order = await app.once("order", lambda: str(uuid.uuid4()))
        await app.memory.run.incr("visits")
        await app.traverse("leaf", name=order)
        paid, decision = await app.wait_for("paid"), await app.approval("Go?")
        return [
            paid,
            decision.approved,
            await app.traverse("inner"),
            await app.wait_for("early"),
            await app.memory.run.get("visits"),
        ]

    await serve(app)
    ran.broken = ["flaky"]
    old = await client.submit(f"{app.name}.outer", labels={"team": "a"}, session_id=app.name)
    with pytest.raises(ConflictError, match="has not ended"):
        await old.retry()
    await old.signal("early", "unused so far")
    await old.signal("paid", 5)
    await client.decide((await pending(old))[0].id, True)
    await until_status(old, "failed")
    before = await old.path()
    await until_status(second := await old.retry(), "failed")
    ran.broken = []
    third = await second.retry()

    assert await third.result() == [5, True, [60_000, "flaky"], "unused so far", 1]
    assert ran[1:] == ["big", "flaky", "flaky", "flaky"]
    assert [(step.target.partition(".")[2], step.reused) for step in (await third.path()).items] == [
        ("outer", False),
        ("leaf", True),
        ("inner", False),
        ("leaf", True),
        ("leaf", False),
    ]
    assert (await old.path(), len(set(keys))) == (before, 1)
    newest = (await client.turns(app.name))[-1]
    assert (newest.id, newest.retry_of, newest.labels) == (third.id, second.id, {"team": "a"})


async def test_a_refused_approval_is_asked_again(app, serve, client, pending):
    @app.traversal()
    async def ask():
        assert await app.approval("Go?")

    await serve(app)
    old = await client.submit(f"{app.name}.ask")
    await client.decide((await pending(old))[0].id, False)
    await until_status(old, "failed")
    await client.decide((await pending(new := await old.retry()))[0].id, True)

    assert await new.result() is None


async def test_failed_descendants_redoes_only_the_failures_that_a_run_put_up_with(app, serve, client, ran):
    @app.traversal()
    async def batch(names: str):
        return (await app.join([("leaf", {"name": name}) for name in names], "allow_optional_failures")).results

    @app.traversal()
    async def everything():
        return [await app.traverse("batch", names=names) for names in ("abc", "xy")]

    await serve(app)
    ran.broken = ["b"]
    old = await client.submit(f"{app.name}.everything")
    await old.result()
    ran.broken, plain = [], await old.retry()
    ran.clear()

    assert await plain.result() == [["a", "c"], ["x", "y"]]
    assert await (await plain.retry(failed_descendants=True)).result() == [["a", "b", "c"], ["x", "y"]]
    assert ran == ["b"]


async def test_redoing_a_failed_item_gives_it_its_own_append_and_once(app, serve, client, ran):
    @app.traversal()
    async def batch():
        references = []
        for name in "abc":
            with contextlib.suppress(TraversalFailed):
                await app.memory.run.append("done", await app.traverse("leaf", name=name))
                references.append(await app.once("ref", str.upper, name))
        return [await app.memory.run.get("done"), references]

    await serve(app)
    ran.broken = ["b"]
    await (old := await client.submit(f"{app.name}.batch")).result()
    ran.broken = []

    assert await (await old.retry(failed_descendants=True)).result() == [["a", "c", "b"], ["A", "B", "C"]]


@pytest.mark.parametrize("failed_descendants", [False, True])
async def test_a_retry_starts_again_a_detached_child_that_the_failure_cancelled(
    app, serve, client, ran, failed_descendants
):
    app.skill(name="stall")(forever)

    @app.traversal()
    async def email():
        return await app.wait_for("send")

    @app.traversal()
    async def kick():
        return (await app.submit("email")).id

    @app.traversal()
    async def tidy():
        await (await app.submit("stall")).cancel()

    @app.traversal()
    async def order():
        await app.traverse("tidy")
        return [await app.traverse("kick"), await app.traverse("leaf", name="pay")]

    await serve(app)
    ran.broken = ["pay"]
    await until_status(old := await client.submit(f"{app.name}.order"), "failed")
    await until_status(client.handle((await old.path(target=f"{app.name}.email")).items[0].id), "cancelled")
    ran.broken = []
    new = await old.retry(failed_descendants=failed_descendants)
    sending = client.handle((await new.result())[0])
    await sending.signal("send", "sent")

    assert await sending.result() == "sent"
    assert [step.target for step in (await new.path()).items if step.reused] == [f"{app.name}.tidy"]


async def test_a_retry_starts_with_the_signals_that_were_not_received(app, serve, client, ran):
    @app.traversal()
    async def drain():
        received = [await app.wait_for("note")]
        await app.wait_for("go")
        await app.traverse("leaf", name="flaky")
        with contextlib.suppress(WaitTimeout):
            while True:
                received.append(await app.wait_for("note", timeout=0))
        return received

    await serve(app)
    ran.broken, notes = ["flaky"], [*range(30), "large" * 10_000]
    old = await client.submit(f"{app.name}.drain")
    for note in notes:
        await old.signal("note", note)
    await old.signal("go")
    await until_status(old, "failed")
    await until_status(second := await old.retry(), "failed")
    ran.broken = []

    assert await (await second.retry()).result() == notes


async def test_a_retry_keeps_a_signal_for_the_child_that_it_was_sent_to(app, serve, client, ran):
    @app.traversal()
    async def listen(name: str):
        await app.wait_for("go")
        await app.traverse("leaf", name="flaky")
        return await app.wait_for("note")

    @app.traversal()
    async def pair():
        return await asyncio.gather(*(app.traverse("listen", name=name) for name in "ab"))

    await serve(app)
    ran.broken = ["flaky"]
    old = await client.submit(f"{app.name}.pair")
    first, second = [client.handle(step.id) for step in (await until_steps(old, 3))[1:]]
    await second.signal("note", "for b")
    await first.signal("note", "for a")
    await first.signal("go")
    await until_status(old, "failed")
    ran.broken = []
    new = await old.retry()
    await new.signal("go")

    assert await new.result() == ["for a", "for b"]


async def test_a_retry_is_checked_against_todays_policies(app, serve, client, client_for, ran):
    @app.traversal()
    async def parent():
        await app.traverse("leaf", name="fine")
        raise ValueError

    await serve(app)
    caller = await client_for("caller")
    await until_status(old := await caller.submit(f"{app.name}.parent"), "failed")

    await client.request(ops.ADD_POLICY, AccessPolicy(f"{app.name}-1", "deny", "node:*", f"{app.name}.leaf"))
    with pytest.raises(TraversalFailed, match="access_denied"):
        await (await old.retry()).result()
    await client.request(ops.ADD_POLICY, AccessPolicy(f"{app.name}-2", "deny", f"key:{caller.key.name}", "*"))
    with pytest.raises(AccessDenied):
        await client.handle(old.id).retry()
