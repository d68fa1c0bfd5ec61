"""`Sandbox` answers a handler as a server does."""

import asyncio

import pytest

from atfgraph import AtfgraphError, Budget, JoinFailed, RetryableError, TraversalFailed, WaitTimeout, current_context
from atfgraph.testing import Sandbox, ScriptedModel

CASES = {}


def case(expected):
    """`expected` is what the function returns, or the code of the error that it raises."""

    def add(function):
        CASES[function.__name__] = function, expected

    return add


@case([0.1, 0.3, 1.3, 2.0, 10**20, 10**20 + 1])
async def incr_adds_exactly(app):
    memory = app.memory.run
    sums = [await memory.incr("n", amount) for amount in (0.1, 0.2, 1, 0.7)]
    assert type(sums[-1]) is float
    return [*sums, await memory.incr("big", 10**20), await memory.incr("big")]


@case("invalid_payload")
async def incr_takes_only_numbers(app):
    await app.memory.run.incr("n", "one")


@case("payload_too_large")
async def memory_has_a_limit(app):
    await app.memory.run.set("k", "x" * (1 << 20))


@case("version_conflict")
async def a_stale_version_is_refused(app):
    await app.memory.run.set("k", 1, if_version=3)


async def outcomes_of_stale_writes(memory, version):
    stale = memory.set("k", "stale", if_version=version), memory.delete("k", if_version=version)
    return [each.code for each in await asyncio.gather(*stale, return_exceptions=True)]


@case([[1, 2, 1], 0, 3, ["version_conflict"] * 2, "new", ["k"], 1])
async def a_version_does_not_come_again_after_a_delete(app):
    memory = app.memory.run
    before = [await memory.set(key, "old") for key in ("k", "k", "lower")]
    for key in ("k", "lower", "absent"):
        await memory.delete(key)
    return [
        before,
        (await memory.entry("k")).version,
        await memory.set("k", "new", if_version=0),
        await outcomes_of_stale_writes(memory, 1),
        await memory.get("k"),
        await memory.list(),
        await app.memory.node.set("k", "elsewhere"),
    ]


@case([1, 0, 2, ["version_conflict"] * 2, "new"])
async def a_version_does_not_come_again_after_its_ttl(app):
    memory = app.memory.run
    first = await memory.set("k", "old", if_version=0, ttl=0.05)
    await app.sleep(0.06)
    return [
        first,
        (await memory.entry("k")).version,
        await memory.set("k", "new", if_version=0),
        await outcomes_of_stale_writes(memory, first),
        await memory.get("k"),
    ]


@case([False, 2, [1], 5, 3])
async def additions_start_afresh_at_a_new_version(app):
    memory = app.memory.run
    await memory.set("k", "old", ttl=0.05)
    await app.sleep(0.06)
    seen = [await memory.delete("k"), await memory.append("k", 1), await memory.get("k")]
    await memory.delete("k")
    return [*seen, await memory.incr("k", 5), (await memory.entry("k")).version]


@case("invalid_request")
async def an_item_has_a_key(app):
    await app.memory.run.set("", 1)


@case("unknown_version")
async def an_unknown_version_is_refused(app):
    await app.call_with("echo", {"value": 1}, version="9.9")


@case("unknown_version")
async def an_unknown_version_cannot_be_described(app):
    await app.describe("echo", version="9.9")


@case(1)
async def a_known_version_is_called(app):
    return await app.call_with("echo", {"value": 1}, version=app.version)


@case(["unknown_target"] * 2)
async def an_unknown_target_is_refused(app):
    refusals = await asyncio.gather(app.call("absent"), app.call("nobody-here.echo"), return_exceptions=True)
    return [each.code for each in refusals]


@case("invalid_payload")
async def an_input_is_an_object(app):
    await app.call_with("echo", [1])


@case("invalid_input")
async def an_input_is_checked(app):
    await app.call("echo", misspelt=1)


@case("invalid_request")
async def a_signal_has_a_name(app):
    await app.wait_for("")


@case("WaitTimeout")
async def a_wait_times_out(app):
    await app.wait_for("never", timeout=0.05)


@case([False, None])
async def an_undecided_approval_is_refused(app):
    decision = await app.approval("Go?", timeout=0.05)
    return [decision.approved, decision.by]


@case([1, 2])
async def signals_arrive_in_order(app):
    child = await app.submit("listen")
    for data in (1, 2):
        await child.signal("note", data)
    return await child.result()


@case("step_ended")
async def an_ended_step_takes_no_signal(app):
    child = await app.submit("echo", {"value": 1})
    await child.result()
    await child.signal("late")


@case(["WaitTimeout", "cancelled", "cancelled"])
async def a_child_is_awaited_and_cancelled(app):
    child = await app.submit("listen")
    with pytest.raises(WaitTimeout) as timeout:
        await child.result(timeout=0.05)
    step = await child.cancel("Enough.")
    return [
        timeout.value.code,
        step.status,
        *[each.code for each in await asyncio.gather(child.result(), return_exceptions=True)],
    ]


@case([True, 1])
async def a_key_names_one_child(app):
    first, second = [await app.submit("echo", {"value": value}, key="same") for value in (1, 2)]
    return [first.id == second.id, await second.result()]


@case([2, ["queued", "started", "requeued", "started", "completed"]])
async def a_child_is_retried(app):
    child = await app.submit("flaky")
    return [await child.result(), [event.type for event in await child.event_log()]]


@case(["join_failed", ["completed", "timed_out"]])
async def a_join_times_out(app):
    with pytest.raises(JoinFailed) as failure:
        await app.join([("echo", {"value": 1}), "listen"], timeout=0.5)
    return [failure.value.code, [each.status for each in failure.value.outcomes]]


@case(["budget_exceeded", 1])
async def a_budget_holds(app):
    child = await app.submit("thrifty")
    with pytest.raises(TraversalFailed) as failure:
        await child.result()
    return [failure.value.code, (await child.usage()).calls]


@pytest.fixture(params=["sandbox", "sandbox with replays", "server"])
def host(request, stack):
    if request.param != "server":
        return lambda app: stack.enter_async_context(Sandbox(app, replay=request.param != "sandbox"))
    client, serve = request.getfixturevalue("client"), request.getfixturevalue("serve")

    async def served(app):
        await serve(app)
        return client

    return served


@pytest.mark.parametrize("name", CASES)
async def test_a_handler_gets_the_same_anywhere(app, host, booked, name):
    function, expected = CASES[name]
    app.model = ScriptedModel("An answer.", repeat=True)

    @app.skill
    async def listen():
        return [await app.wait_for("note") for _ in range(2)]

    @app.skill(max_attempts=2, backoff=(0, 0))
    async def flaky():
        if current_context().attempt == 1:
            raise RetryableError
        return current_context().attempt

    @app.skill(budget=Budget(model_calls=1))
    async def thrifty():
        return [await app.ai("One"), await app.ai("Two")]

    @app.traversal
    async def main():
        try:
            return await function(app)
        except AtfgraphError as error:
            return error.code

    handle = await (await host(app)).submit(f"{app.name}.main")

    assert await handle.result(timeout=20) == expected
