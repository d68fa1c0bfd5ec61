"""The node that the benchmarks call."""

import asyncio
import secrets
import time
from typing import Any

from pydantic import BaseModel

from atfgraph import Agent, deny_patterns, max_chars
from atfgraph.testing import ScriptedModel

app = Agent("bench", capacity=1000)
_model = ScriptedModel(lambda asked: secrets.token_urlsafe(len(asked.messages[-1]["content"]) * 3 // 4), repeat=True)
chat = Agent("chat", instructions="Chat.", model=_model)


class Order(BaseModel):
    number: int
    customer: str = "someone"
    lines: list[int] = [1, 2, 3]


@app.skill(queue_timeout_seconds=None)
async def noop(n: int = 0) -> int:
    return n + 1


@app.skill()
def noop_sync(n: int = 0) -> int:
    return n + 1


@app.skill(guardrails=[deny_patterns("cards", [r"\d{16}"]), max_chars("short", 4000)])
async def guarded(order: Order) -> Order:
    return order


@app.skill()
async def echo(value: Any) -> Any:
    return value


@app.traversal(timeout_seconds=None)
async def fan_out(count: int, target: str = "noop") -> int:
    return len(await asyncio.gather(*(app.traverse(target, n=n) for n in range(count))))


@app.traversal()
async def descend(left: int) -> int:
    return 1 + await app.traverse("descend", left=left - 1) if left else 0


@app.traversal()
async def repeat(what: str, count: int) -> float:
    """Return the seconds that one of these takes, done one after another."""
    actions = {
        "hop": lambda n: app.traverse("noop", n=n),
        "progress": app.progress,
        "write": lambda n: app.memory.run.set("k", n),
        "read": lambda n: app.memory.run.get("k"),
    }
    began = time.perf_counter()
    for n in range(count):
        await actions[what](n)
    return (time.perf_counter() - began) / count


@app.traversal()
async def chatter(count: int) -> None:
    await asyncio.gather(*map(app.progress, range(count)))


@app.traversal()
async def wait(n: int = 0) -> float:
    await app.wait_for("go")
    return time.time()


@app.traversal()
async def listen() -> None:
    while True:
        if await app.wait_for("go") == "timed":
            await app.progress(time.time())


@app.traversal()
async def idle(shape: str) -> None:
    """Wait for a day, in one of the ways that handlers do."""
    results: asyncio.Queue[None] = asyncio.Queue()
    one_at_a_time = asyncio.Semaphore(1)

    async def rest() -> None:
        async with one_at_a_time:
            results.put_nowait(await app.sleep(86_400))

    match shape:
        case "sleep":
            await app.sleep(86_400)
        case "timeout":
            await asyncio.wait_for(app.wait_for("go"), 86_400)
        case "semaphore":
            await asyncio.gather(rest(), rest())
        case "queue":
            task = asyncio.create_task(rest())
            await results.get()
            await task
        case "child":
            await app.traverse("idle", shape="sleep")


@app.traversal()
async def nap(seconds: float) -> float:
    """Return how late it woke."""
    due = await app.once("due", lambda: time.time() + seconds)
    await app.sleep(seconds)
    return time.time() - due
