"""The node that plays out a tree, as a user would write it."""

import asyncio
import logging
import random
import time
import uuid

from atfgraph import Agent, HandlerError, RetryableError, TraversalCancelled, TraversalFailed, current_context
from tests.chaos.trees import CONCURRENCY, FALLBACK, LARGE_BYTES, combine

app = Agent("chaos")
# No fault may fail a step, so that any failure is a finding.
OPTIONS = {"max_attempts": 2, "max_recoveries": 1000, "timeout_seconds": 3600, "queue_timeout_seconds": None}
_begun = set()


@app.traversal(**OPTIONS)
async def root(tree: dict, number: int):
    turns = None
    if current_context().session_id:
        await app.memory.session.append("turns", number)
        turns = await app.memory.session.get("turns")
    return await play(tree) | {"tally": await app.memory.run.get("tally", 0), "turns": turns}


@app.traversal(**OPTIONS)
async def step(tree: dict):
    return await play(tree)


@app.skill(concurrency=CONCURRENCY, **OPTIONS)
async def limited(tree: dict):
    return await play(tree)


@app.skill(**OPTIONS)
async def occupy():
    await asyncio.Event().wait()


async def play(tree):
    """The result names the attempt that made it, which is how a stale one shows."""
    values = await (parent(tree, tree["children"]) if "children" in tree else leaf(tree))
    result = {"value": combine(tree, values), "attempt": current_context().attempt}
    return result | {"padding": "x" * LARGE_BYTES} if tree["kind"] == "large" else result


async def leaf(tree):
    if tree["kind"] in ("plain", "noisy", "slow", "limited"):  # One that parks is replayed within its attempt.
        begin_once()
    match tree["kind"]:
        case "noisy":
            await app.progress({"once": await app.once("id", new_id)})
            await app.memory.run.incr("tally", tree["n"])
            await stamp()
        case "slow":
            await asyncio.sleep(0.25)
            await stamp()
        case "flaky":
            fail_at_first()
        case "doomed":
            raise HandlerError("As the tree says.", code="doomed")
        case "napping":
            await app.sleep(0.05)
        case "parking":
            await app.sleep(2)
        case "listening":
            return [await app.wait_for(tree["name"]) - tree["n"]]
        case "asking":
            return [int((await app.approval("Go on?", tree["n"])).comment) - tree["n"]]
        case "endless":
            await app.wait_for("never")
    return []


async def parent(tree, children):
    match tree["kind"]:
        case "chain":
            return [await value(app.call_with(*call_of(child))) for child in children]
        case "join" | "race":
            policy = "all_required" if tree["kind"] == "join" else "first_success"
            results = (await app.join(map(call_of, children), policy, max_concurrent=5)).results
            return [result["value"] for result in (results if tree["kind"] == "join" else results[:1])]
        case "detach":
            handles = [await app.submit(*call_of(child)) for child in children]
            return [await value(handle.result()) for handle in handles]
        case "rivals" | "impatient":
            return await race(tree, children)
        case "cancel":
            handle = await app.submit(*call_of(children[0]))
            await asyncio.sleep(tree["n"] / 20_000)
            await handle.cancel()
            return [await value(handle.result(), TraversalCancelled, "cancelled")]
    values = await asyncio.gather(*(value(app.call_with(*call_of(child))) for child in children))
    if tree["kind"] == "retry":
        fail_at_first()
    return values


async def race(tree, children):
    """A replay that saw another order would log a second verdict, which the checker looks for."""
    order = []

    async def rival(place, child):
        await asyncio.to_thread(time.sleep, random.random() / 50)  # Plain I/O, which takes another time in each pass.
        result = await value(app.call_with(*call_of(child)))
        order.append(place)
        return result

    rivals = [asyncio.create_task(rival(*each)) for each in enumerate(children)]
    try:
        timeout = tree["n"] / 5000 if tree["kind"] == "impatient" else None
        await asyncio.wait(rivals, timeout=timeout, return_when="ALL_COMPLETED" if timeout else "FIRST_COMPLETED")
        await app.progress({"verdict": list(order)})
        values = await asyncio.gather(*rivals)
        await app.memory.run.append(f"verdicts {current_context().step_id}", order)
        await asyncio.to_thread(time.sleep, 0.05)  # Time for a fault to come between the race and the end.
        verdicts = await app.memory.run.get(f"verdicts {current_context().step_id}")
        if verdicts != [order]:
            raise HandlerError(f"A replay saw {order}, after {verdicts}.", code="another_path")
        return values
    finally:
        for each in rivals:
            each.cancel()


def call_of(tree):
    return "chaos.limited" if tree["kind"] == "limited" else "chaos.step", {"tree": tree}


async def value(call, expected=TraversalFailed, code="doomed"):
    try:
        return (await call)["value"]
    except expected as error:
        if error.code != code:
            raise
        return FALLBACK


def begin_once():
    """The database cannot tell if a task that was delivered again was also run again."""
    if (attempt := (current_context().step_id, current_context().attempt)) in _begun:
        logging.getLogger("atfgraph.chaos").error("An attempt was run twice.")
    _begun.add(attempt)


def fail_at_first():
    if current_context().attempt == 1:
        raise RetryableError("As the tree says.")


async def new_id():
    return uuid.uuid4().hex


def stamp():
    return app.progress({"attempt": current_context().attempt, "key": current_context().idempotency_key})
