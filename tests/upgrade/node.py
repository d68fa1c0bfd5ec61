"""The handlers whose unfinished runs are in `format_1/backup.zip`. They run under both formats, so keep to old names.

Each call that must not be repeated leaves a line in the file `effects`, and says where it was first made.
"""

import asyncio
import contextlib
import os
import time
from pathlib import Path

from pydantic import BaseModel

from atfgraph import Agent, ResultCache, RetryableError, Tool, WaitTimeout, current_context
from atfgraph.testing import ScriptedModel, tool_call

IS_OLD = "FORMAT_1" in os.environ
cache = ResultCache()


def effect(what):
    with Path("effects").open("a") as file:
        print(current_context().root_id, what, file=file)
    return f"{what} ({'old' if IS_OLD else 'new'})"


async def crash_here():
    """The backup is taken while the handler is at this point."""
    if IS_OLD:
        effect("ready")
        await asyncio.Event().wait()


def reply(request):
    last = request.messages[-1]
    effect(f"asked after {last['role']}")
    return f"Done: {last['content']}" if last["role"] == "tool" else tool_call("refund", order=7)


app = Agent("shop", capacity=50, instructions="Help the customer.", model=ScriptedModel(reply, repeat=True))


class Order(BaseModel):
    amount: int
    note: str | None = None


@app.skill
async def refund(order: int):
    """Refund an order."""
    return effect("refund") if await app.approval(f"Refund order {order}?") else "refused"


@app.traversal
async def work(what: str, after: float = 0, order: Order | None = None):
    await asyncio.sleep(after)
    return effect(what)


@app.traversal
async def parked():
    label = "closed over"
    got = [
        await app.traverse("work", what="charge", order=Order(amount=30)),
        await app.traverse("work", what="charge", order=Order(amount=30)),
        await app.once("plain", lambda: effect(label)),
        await app.once("with arguments", effect, "given"),
        await cache.get_or_compute(("fare", 1), lambda: app.traverse("work", what="cached")),
        await (await app.submit("work", {"what": "detached"})).result(),
        await app.memory.run.get("count", "unset"),
        await app.memory.run.incr("count"),
        await app.memory.run.append("list", "item"),
        await app.memory.run.list(),
        (await app.describe("work")).target,
    ]
    await app.progress({"at": time.time()})
    await app.sleep(time.time() % 1 / 10)
    await app.wait_for("go")
    return [*got, await app.memory.run.get("count"), await app.traverse("work", what="after")]


@app.traversal
async def waiter():
    return await app.wait_for("go")


@app.traversal
async def race(parks: bool):
    await app.traverse("work", what="before")
    slow = asyncio.create_task(app.traverse("waiter") if parks else app.traverse("work", what="slow", after=0.5))
    quick = asyncio.create_task(app.traverse("work", what="quick"))
    done, _ = await asyncio.wait([slow, quick], return_when=asyncio.FIRST_COMPLETED)
    booked = await app.traverse("work", what=f"book {'quick' if done == {quick} else 'slow'}")
    await slow
    if not parks:
        await crash_here()
    return booked


@app.traversal
async def impatient():
    got = []
    with contextlib.suppress(TimeoutError):
        got.append(await asyncio.wait_for(app.traverse("work", what="late", after=0.6), 0.2))
    child = await app.submit("work", {"what": "later", "after": 0.6})
    with contextlib.suppress(WaitTimeout):
        got.append(await child.result(timeout=0.05))
    got.append(await app.traverse("work", what="fallback", after=0.8))
    await app.wait_for("go")
    return got


@app.traversal
async def joins():
    first = await app.join([("work", {"what": "a"}), ("waiter", {})], "first_success", timeout=1e8)
    second = await app.join([("work", {"what": "b"}), ("waiter", {})], timeout=1e8)
    return [first.results, second.results]


@app.traversal
async def tool_loop():
    answer = await app.ai("Refund order 7", tools=[Tool("refund", name="refund")])
    return [answer, "".join([each async for each in app.ai_stream(messages=[{"role": "tool", "content": "more"}])])]


@app.traversal(max_attempts=2, backoff=(0, 0))
async def second_attempt():
    await app.memory.run.set("count", 0)
    await app.memory.run.incr("count")
    if current_context().attempt == 1:
        raise RetryableError
    await app.wait_for("go")
    return await app.memory.run.get("count")


@app.traversal
async def failed():
    got = [await app.once("id", effect, "id"), await app.traverse("work", what="paid", order=Order(amount=5))]
    if IS_OLD:
        raise ConnectionError
    return got
