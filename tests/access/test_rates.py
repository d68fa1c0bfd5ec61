"""Rate policies, across all servers."""

import asyncio

import pytest

from atfgraph import APIError, retry_rate_limited
from atfgraph.wire import operations as ops
from atfgraph.wire.policies import PolicyRequest
from tests.support.waiting import until, until_steps


async def test_a_root_over_its_rate_gets_429_on_either_server(manual, client, elsewhere, client_for, rule, http):
    worker = await manual()
    name = await rule("limit", rate=4, per=3600)
    await elsewhere.discover()
    first = await client.submit(worker.target, idempotency_key=name)
    answers = await asyncio.gather(
        *(who.submit(worker.target) for who in (client, elsewhere) * 5), return_exceptions=True
    )
    refusals = [each for each in answers if isinstance(each, APIError)]

    assert [(each.status, each.code, name in str(each), 800 < each.retry_after <= 900) for each in refusals] == [
        (429, "rate_limited", True, True)
    ] * 7
    reply = await http.post("/api/v1/steps", json={"target": worker.target})
    assert (reply.status, int(reply.headers["Retry-After"]) > 800) == (429, True)
    assert (await client.submit(worker.target, idempotency_key=name)).id == first.id
    assert await (await client_for("caller")).submit(worker.target)


async def test_retry_rate_limited_waits_as_long_as_the_server_says(manual, client, rule):
    worker = await manual()
    await rule("limit", rate=1, per=0.7, shared=True)
    await client.submit(worker.target)

    assert await retry_rate_limited(lambda: client.submit(worker.target), max_attempts=2, base_delay=0.001)


async def test_children_over_a_rate_wait_their_turn_with_their_parents_clock_stopped(app, serve, client, rule):
    app.skill(name="leaf")(lambda n: n)

    @app.traversal(timeout_seconds=3)
    async def parent():
        return await asyncio.gather(*(app.traverse("leaf", n=n) for n in range(5)))

    await serve(app)
    await rule("limit", target=f"{app.name}.leaf", rate=1, per=1)
    handle = await client.submit(f"{app.name}.parent")

    assert await handle.result() == [0, 1, 2, 3, 4]
    root, *children = (await handle.path()).items
    assert all(
        (start - root.created_at).total_seconds() >= n
        for n, start in enumerate(sorted(each.started_at for each in children))
    )


async def fanning(app, serve):
    """Serve a `parent` of any number of `leaf`s. Return the names of the leaves, in the order in which they ran."""
    ran = []

    @app.skill()
    async def leaf(name: str = "root", n: int = 0):
        ran.append(name)

    @app.traversal()
    async def parent(name: str, children: int, together: bool = True):
        calls = (app.traverse("leaf", name=name, n=n) for n in range(children))
        return await asyncio.gather(*calls) if together else [await each for each in calls]

    await serve(app)
    return ran


@pytest.mark.parametrize("shared", [False, True])
async def test_a_backlog_of_children_takes_turns_with_another_callers(app, serve, client, client_for, rule, shared):
    ran = await fanning(app, serve)
    await rule("limit", target=f"{app.name}.leaf", rate=1, per=0.2, shared=shared)
    backlog = await client.submit(f"{app.name}.parent", {"name": "many", "children": 1000})
    await until_steps(backlog, 1001)
    other = await client_for("caller")
    await other.traverse(f"{app.name}.parent", {"name": "few", "children": 6, "together": False})

    assert (await backlog.why())[-1].waiting_on.reason == "rate"
    await backlog.cancel()
    turns = "".join(name[0] for name in ran).strip("m")
    assert (turns.count("f"), "m" in turns, len(ran) < 200) == (6, True, True)


async def test_a_child_under_two_policies_gets_past_a_backlog_under_each(app, serve, client, rule):
    for name in ("ax", "xb", "ab"):
        app.skill(name=name)(lambda n: n)

    @app.traversal()
    async def parent(target: str, children: int):
        await asyncio.gather(*(app.traverse(target, n=n) for n in range(children)))

    await serve(app)
    backlogs = []
    for pattern, target in (("a?", "ax"), ("?b", "xb")):
        await rule("limit", target=f"{app.name}.{pattern}", rate=1, per=0.4)
        backlogs.append(await client.submit(f"{app.name}.parent", {"target": target, "children": 200}))
        await until_steps(backlogs[-1], 1, status="completed")
        await client.traverse(f"{app.name}.parent", {"target": "ax", "children": 0}, delay=0.12)  # Out of step.

    await client.traverse(f"{app.name}.parent", {"target": "ab", "children": 2}, timeout=20)
    await asyncio.gather(*(each.cancel() for each in backlogs))


async def test_a_root_that_comes_back_when_told_gets_past_a_backlog_of_children(app, serve, client, client_for, rule):
    await fanning(app, serve)
    await rule("limit", target=f"{app.name}.leaf", rate=1, per=1, shared=True)
    backlog = await client.submit(f"{app.name}.parent", {"name": "many", "children": 100})
    await until_steps(backlog, 1, status="completed")
    other = await client_for("caller")

    assert await retry_rate_limited(lambda: other.submit(f"{app.name}.leaf"), max_attempts=3)
    await backlog.cancel()


async def test_roots_that_never_let_up_leave_children_their_turns(app, serve, client, elsewhere, rule):
    await fanning(app, serve)
    await rule("limit", target=f"{app.name}.leaf", rate=1, per=0.2, shared=True)
    await elsewhere.discover()
    family = asyncio.ensure_future(client.traverse(f"{app.name}.parent", {"name": "child", "children": 4}))
    admitted = 0
    while not family.done() and admitted < 50:
        answers = await asyncio.gather(
            *(who.submit(f"{app.name}.leaf") for who in (client, elsewhere) * 3), return_exceptions=True
        )
        admitted += sum(not isinstance(each, APIError) for each in answers)

    await family
    assert 0 < admitted < 20


async def test_waiting_children_follow_a_change_of_policy(app, serve, client, rule):
    ran = await fanning(app, serve)
    name = await rule("limit", target=f"{app.name}.leaf", rate=7, per=3600)
    handle = await client.submit(f"{app.name}.parent", {"name": "child", "children": 600})
    await until_steps(handle, 601)
    await until(lambda: len(ran) >= 7, "the burst")
    assert len(ran) == 7

    await client.request(ops.REMOVE_POLICY, PolicyRequest(name))
    assert len(await handle.result()) == 600


async def test_cancelled_children_spend_nothing(app, serve, client, rule):
    await fanning(app, serve)
    await rule("limit", target=f"{app.name}.leaf", rate=1, per=100, shared=True)
    handle = await client.submit(f"{app.name}.parent", {"name": "child", "children": 20})
    await until_steps(handle, 1, status="completed")
    await handle.cancel()

    (refusal,) = await asyncio.gather(client.submit(f"{app.name}.leaf"), return_exceptions=True)
    assert round(refusal.retry_after, -2) == 100


async def test_a_delayed_child_meets_its_rate_when_its_delay_is_over(app, serve, client, rule):
    app.skill(name="leaf")(lambda n: n)

    @app.traversal()
    async def parent():
        for n, delay in enumerate((1000, 0.1, 0.1)):
            await app.submit("leaf", {"n": n}, delay=delay)

    await serve(app)
    await rule("limit", target=f"{app.name}.leaf", rate=1, per=100)
    handle = await client.submit(f"{app.name}.parent")
    await handle.result()

    async def reasons():
        steps = (await handle.path()).items[1:]
        return [each.waiting_on.reason if each.waiting_on else each.status for each in steps]

    async def is_settled():
        return await reasons() == ["delay", "completed", "rate"]

    await until(is_settled, "one child to run and one to be held")
