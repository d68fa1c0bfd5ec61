"""A budget bounds a step and everything below it."""

import asyncio
import contextlib

import pytest

from atfgraph import Agent, Budget, BudgetExceeded, RetryableError, TraversalFailed, current_context
from atfgraph.model import Price, set_price
from atfgraph.testing import ScriptedModel, tool_call
from tests.asking.fixtures import start
from tests.support.waiting import forever


@pytest.fixture
def spender(app):
    """Each of its model calls uses five tokens and costs $5."""
    app.model = ScriptedModel("one two three", repeat=True, name="priced")
    set_price("priced", Price(1e6, 1e6))

    @app.skill(max_attempts=3, retry_on=Exception)
    async def ask(model: str | None = None):
        return await app.ai("a b", model=model)

    @app.traversal(max_attempts=3, retry_on=Exception)
    async def many(count: int):
        return [await app.call("ask") for _ in range(count)]

    return app


async def refusal_of(handle):
    with pytest.raises(TraversalFailed) as failure:
        await handle.result()
    assert (failure.value.code, failure.value.retryable) == ("budget_exceeded", False)
    assert {step.attempt for step in (await handle.path()).items} <= {0, 1}
    return str(failure.value)


@pytest.mark.parametrize(
    ("budget", "calls", "words"),
    [
        (Budget(tokens=15), 3, "15 of 15 tokens"),
        (Budget(tokens=11), 3, "15 of 11 tokens"),
        (Budget(cost=10), 2, "$10"),
        (Budget(model_calls=2), 2, "2 of 2 model calls"),
        (Budget(model_calls=0), 0, "0 of 0 model calls"),
        (Budget(steps=3), 2, "3 of 3 steps"),
    ],
    ids=str,
)
async def test_a_run_stops_at_its_limit_and_is_not_retried(spender, host, budget, calls, words):
    handle = await start(host, spender, "many", {"count": 10}, budget=budget)

    assert words in await refusal_of(handle)
    assert len(spender.model.requests) == (await handle.usage()).calls == calls


async def test_a_run_may_use_all_of_its_budget(spender, host):
    handle = await start(host, spender, "many", {"count": 2}, budget=Budget(tokens=10, cost=10, model_calls=2, steps=3))

    assert len(await handle.result()) == 2


@pytest.mark.parametrize(("budget", "calls"), [(Budget(model_calls=7), 7), (Budget(steps=8), 7)], ids=str)
async def test_counts_are_exact_across_nodes_that_race(spender, host, label, budget, calls):
    caller = Agent(f"{label}c")

    @caller.traversal
    async def burst():
        asked = await asyncio.gather(*(caller.call(f"{label}.ask") for _ in range(40)), return_exceptions=True)
        return sum(isinstance(each, str) for each in asked)

    handle = await (await host(caller, spender)).submit(f"{label}c.burst", budget=budget)

    assert await handle.result() == len(spender.model.requests) == calls


async def test_tokens_overshoot_only_by_the_calls_in_flight(app, host):
    together = asyncio.Barrier(3)

    async def answer(request):
        await together.wait()
        return "one two three"

    app.model = ScriptedModel(answer, repeat=True)

    @app.traversal
    async def waves():
        for _ in range(2):
            await asyncio.gather(*(app.ai("a b") for _ in range(3)))

    handle = await start(host, app, "waves", budget=Budget(tokens=1))

    assert "15 of 1 tokens" in await refusal_of(handle)


async def test_a_cost_budget_outlives_a_call_that_was_cut_off_but_not_an_answer_of_unknown_cost(app, host):
    set_price("priced", Price(1, 1))
    app.model = ScriptedModel(lambda _: forever(), "one", "two three", name="priced")

    @app.skill()
    async def ask():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(app.ai("a"), 0.5)
        await app.ai("b")
        async with contextlib.aclosing(app.ai_stream("c")) as stream:
            await anext(stream)
        await app.ai("d")

    assert "stream was left early" in await refusal_of(await start(host, app, "ask", budget=Budget(cost=100)))
    assert len(app.model.requests) == 3


async def test_a_cost_budget_refuses_an_unpriced_model_before_calling_it(spender, host):
    handle = await start(host, spender, "ask", {"model": "homemade"}, budget=Budget(cost=100))

    assert "no known price" in await refusal_of(handle)
    assert spender.model.requests == []


async def test_calls_made_with_other_libraries_count(spender, host):
    @spender.traversal
    async def mixed():
        await spender.record_usage("elsewhere", 60, 60)
        await spender.ai("a b")

    assert "120 of 100 tokens" in await refusal_of(await start(host, spender, "mixed", budget=Budget(tokens=100)))


@pytest.mark.parametrize(
    "policy", ["allow_optional_failures", "first_success", {"type": "quorum", "min_success": 1}], ids=str
)
async def test_no_join_policy_puts_up_with_a_spent_budget(spender, host, policy):
    spender.skill("free")(lambda: "free")

    @spender.traversal
    async def either():
        return await spender.join([("many", {"count": 2}), "free"], policy, max_concurrent=1)

    assert "1 of 1 model calls" in await refusal_of(await start(host, spender, "either", budget=Budget(model_calls=1)))


async def test_a_tool_that_spends_the_budget_ends_the_loop(spender, host):
    planner = ScriptedModel(tool_call(f"{spender.name}_many", count=5), "Never said")

    @spender.traversal
    async def loop():
        return await spender.ai("Go", tools=["many"], model=planner)

    assert "steps" in await refusal_of(await start(host, spender, "loop", budget=Budget(steps=3)))
    assert len(planner.requests) == 1


async def test_a_capabilitys_own_budget_applies_to_each_call_within_the_runs(spender, host):
    @spender.traversal(budget=Budget(model_calls=2))
    async def frugal():
        for made in range(10):
            try:
                await spender.ai("a b")
            except BudgetExceeded:
                return made
        return None

    @spender.traversal
    async def thrice():
        return [await spender.call("frugal") for _ in range(3)]

    assert await (await start(host, spender, "thrice", budget=Budget(model_calls=5))).result() == [2, 2, 1]


async def test_a_child_that_a_retry_reuses_is_not_counted_again(spender, host):
    @spender.traversal(max_attempts=2, backoff=(0.01, 0.01))
    async def shaky():
        answer = await spender.call("ask")
        if current_context().attempt == 1:
            raise RetryableError
        return answer

    handle = await start(host, spender, "shaky", budget=Budget(steps=2, model_calls=1))

    assert await handle.result() == "one two three"
