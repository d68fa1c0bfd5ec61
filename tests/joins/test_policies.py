"""What each join policy makes of successes, failures and time running out."""

import asyncio

import pytest

from atfgraph import AtfgraphError, JoinFailed, TraversalFailed, current_context
from tests.asking.fixtures import start
from tests.support.waiting import forever

QUORUM = {"type": "quorum", "min_success": 2}
LETTERS = {"completed": "+", "failed": "x", "cancelled": "c", "timed_out": "t", "skipped": "-"}


@pytest.fixture
def voter(app):
    """`vote` takes a call for each letter: `+` succeeds, `x` fails and `…` never ends."""
    app.started = []

    @app.skill
    async def act(place: int, how: str):
        app.started.append(place)
        if how == "x":
            raise ValueError(f"No from {place}")
        return place if how == "+" else await forever()

    @app.traversal
    async def vote(calls: str, **options):
        try:
            joined = await app.join(
                [("act", {"place": place, "how": how}) for place, how in enumerate(calls)], **options
            )
        except JoinFailed as failure:
            joined = failure
        letters = "".join(LETTERS[outcome.status] for outcome in joined.outcomes)
        return {"met": not isinstance(joined, JoinFailed), "outcomes": letters, "results": joined.results}

    return app


TABLE = [
    # Nothing fails.
    ("all_required", "+++", {}, True, "+++"),
    ("all_required", "", {}, True, ""),
    ("first_success", "…+…", {}, True, "c+c"),
    (QUORUM, "+…+", {}, True, "+c+"),
    # One fails.
    ("all_required", "…x…", {}, False, "cxc"),
    ("allow_optional_failures", "+x+", {}, True, "+x+"),
    ("first_success", "x++", {"max_concurrent": 1}, True, "x+-"),
    (QUORUM, "x+++", {"max_concurrent": 1}, True, "x++-"),
    (QUORUM, "x…", {}, False, "xc"),
    # All fail, or so many that the rest cannot matter.
    ("all_required", "xxx", {"max_concurrent": 1}, False, "x--"),
    ("allow_optional_failures", "xxx", {}, False, "xxx"),
    ("first_success", "xxx", {}, False, "xxx"),
    (QUORUM, "xxx", {"max_concurrent": 1}, False, "xx-"),
    (QUORUM, "x…x", {}, False, "xcx"),
    # Time runs out.
    ("all_required", "+…", {"timeout": 1}, False, "+t"),
    ("allow_optional_failures", "+…", {"timeout": 1}, True, "+t"),
    ("allow_optional_failures", "……", {"timeout": 0.05, "max_concurrent": 1}, False, "t-"),
    ("first_success", "……", {"timeout": 0.05}, False, "tt"),
    (QUORUM, "+……", {"timeout": 1}, False, "+tt"),
    (QUORUM, "++…", {"timeout": 600}, True, "++c"),
]


@pytest.mark.parametrize(("policy", "calls", "options", "met", "outcomes"), TABLE, ids=str)
async def test_a_join_ends_as_its_policy_says(voter, host, policy, calls, options, met, outcomes):
    handle = await start(host, voter, "vote", {"calls": calls, "policy": policy, **options})

    results = [place for place, letter in enumerate(outcomes) if letter == "+"]
    assert await handle.result(timeout=20) == {"met": met, "outcomes": outcomes, "results": results}
    on_path = [LETTERS[step.status] for step in (await handle.path()).items[1:]]
    assert sorted(on_path) == sorted(outcomes.replace("-", "").replace("t", "c"))


async def test_the_path_names_each_join_and_says_why_a_loser_was_cancelled(voter, host):
    @voter.traversal
    async def twice():
        for _ in range(2):
            await voter.join([("act", {"place": 0, "how": how}) for how in "+…"], "first_success")
        await voter.call("act", place=0, how="+")

    handle = await start(host, voter, "twice")
    await handle.result()
    _, *joined, alone = (await handle.path()).items

    assert joined[0].join == joined[1].join != joined[2].join == joined[3].join
    assert (joined[0].join.startswith("first_success"), alone.join) == (True, None)
    reasons = [step.error.message for step in joined if step.error]
    assert ["its join (first_success) no longer needed it" in reason for reason in reasons] == [True, True]


async def test_a_failed_join_fails_its_step_with_the_cause(voter, host):
    @voter.traversal
    async def strict():
        await voter.join([("act", {"place": 7, "how": "x"})])

    with pytest.raises(TraversalFailed, match=r"needed 1 of 1 .*ValueError: No from 7") as failure:
        await (await start(host, voter, "strict")).result()
    assert failure.value.code == "join_failed"


async def test_a_call_that_is_refused_is_one_failed_outcome(voter, host):
    @voter.traversal
    async def lenient():
        joined = await voter.join(["missing", ("act", {"place": 1, "how": "+"})], "allow_optional_failures")
        return [joined.outcomes[0].error.code, joined.results]

    assert await (await start(host, voter, "lenient")).result() == ["unknown_target", [1]]


async def test_max_concurrent_queues_the_others(app, host):
    together, inside, peaks = asyncio.Barrier(3), set(), []

    @app.skill
    async def work(n: int):
        inside.add(n)
        peaks.append(len(inside))
        await together.wait()
        inside.remove(n)
        return n

    @app.traversal
    async def batch():
        return (await app.join([("work", {"n": n}) for n in range(12)], max_concurrent=3)).results

    assert await (await start(host, app, "batch")).result() == list(range(12))
    assert max(peaks) == 3


async def test_a_call_does_not_start_in_the_moment_that_it_stops_being_needed(voter):
    result = await voter.call_local("vote", calls="x++", policy="first_success", max_concurrent=2)

    assert (result["outcomes"], voter.started) == ("x+-", [0, 1])


async def test_a_retry_gives_a_join_that_timed_out_its_whole_time_again(app, host):
    attempts = []

    @app.skill
    async def slow():
        await (forever() if attempts == [1] else asyncio.sleep(0.05))

    @app.traversal(max_attempts=2, retry_on=JoinFailed, backoff=(0.01, 0.01))
    async def patient():
        attempts.append(current_context().attempt)
        await app.join(["slow"], timeout=3)
        return current_context().attempt

    assert await (await start(host, app, "patient")).result() == 2


async def test_outside_a_handler_each_call_is_a_run(voter, client, serve):
    await serve(voter)

    joined = await voter.join([("act", {"place": 0, "how": how}) for how in "…+"], "first_success")

    assert [(await client.get(outcome.step_id)).status for outcome in joined.outcomes] == ["cancelled", "completed"]
    with pytest.raises(JoinFailed, match="timeout"):
        await voter.join([("act", {"place": 0, "how": "…"})], timeout=0.05)
    await voter.client.close()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"policy": {"type": "quorum", "min_success": 4}}, "cannot be met by 3"),
        ({"policy": "frist_success"}, 'Did you mean "first_success"'),
        ({"policy": "quorum"}, "whole number"),
        ({"policy": {"type": "quorum", "min_succes": 2}}, "does not take min_succes"),
        ({"policy": "first_success", "min_success": 2}, "does not take min_success"),
        ({"policy": None}, "not a join policy"),
        ({"max_concurrent": 0}, "at least 1"),
    ],
)
async def test_an_impossible_join_is_refused_before_anything_starts(voter, options, words):
    with pytest.raises(AtfgraphError, match=words) as refusal:
        await voter.call_local("vote", calls="+++", **options)
    assert (refusal.value.code, voter.started) == ("bad_join", [])


@pytest.mark.parametrize("call", [asyncio.Event(), {"target": "act"}, ("act", {}, "1", "more"), (), (7, {})])
async def test_a_call_that_is_not_a_target_and_an_input_is_refused(voter, call):
    with pytest.raises(AtfgraphError, match=r"each is \(target, input\)"):
        await voter.join([call])
