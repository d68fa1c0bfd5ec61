"""The node that the benchmarks call."""

import asyncio
import time
from typing import Any

from pydantic import BaseModel

from atfgraph import Agent, deny_patterns, max_chars

app = Agent("bench", capacity=1000)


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
async def listen(count: int) -> float:
    for _ in range(count):
        await app.wait_for("go")
    return time.time()


@app.traversal()
async def nap(seconds: float) -> float:
    """Return how late it woke."""
    due = await app.once("due", lambda: time.time() + seconds)
    await app.sleep(seconds)
    return time.time() - due
