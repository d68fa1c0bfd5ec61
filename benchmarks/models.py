"""Compare the client CPU that a model call takes in `app.ai` and in the `openai` package.

    python -m benchmarks.models

Both call one fixture provider in another process, in alternating rounds, so only this process's CPU time is counted.
The rounds are short and the ratio is the median of theirs, as the machine's speed drifts within seconds.
The loop is uvloop, as in a worker.
The fixture's models have no price, so one row asks for a listed model, whose cost is then worked out.
Those marked 20 ms have the provider take that long, so the process sleeps and wakes with cold caches, as it does with a
real one. Two send a large prompt.
The second table makes the calls in a step on a real server, where each is also recorded and counted.
"""

import argparse
import asyncio
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import uvloop
from openai import AsyncOpenAI
from pydantic import BaseModel

from atfgraph import Agent, Client, HTTPChatModel
from atfgraph.model import image
from atfgraph.testing import LocalServer
from atfgraph.worker import Worker

Call = Callable[[], Awaitable[object]]

NAME = "fixture-fast"
LISTED_NAME = "gpt-4o"
SLOW_NAME = "fixture-slow"
HEADING = f"{'call':<18}{'at once':>8}{'atfgraph':>10}{'openai':>10}{'ratio':>8}"
MESSAGES: list[Any] = [
    {"role": "system", "content": "You work at an airline's help desk."},
    {"role": "user", "content": "My flight to Sydney was cancelled this morning. What can I do about it today?"},
]
DOCUMENT = [{"role": "system", "content": "Clause 4: a “voucher” isn't a refund.\n" * 2400}, MESSAGES[1]]
PHOTO = image(random.Random(0).randbytes(1_500_000), media_type="image/jpeg")
PICTURE = [{"role": "user", "content": [{"type": "text", "text": "Is this bag damaged?"}, PHOTO]}]


class Advice(BaseModel):
    summary: str
    steps: list[str]
    within_hours: int


def calls(app: Agent, theirs: AsyncOpenAI) -> dict[str, tuple[Call, Call]]:
    completions = theirs.chat.completions

    async def our_plain(model: str | None = None, messages: list[Any] = MESSAGES) -> object:
        return await app.ai(messages=messages, model=model)

    async def our_priced() -> object:
        return (await app.ai(messages=MESSAGES, model=LISTED_NAME)).usage.cost

    async def their_plain(model: str = NAME, messages: list[Any] = MESSAGES) -> object:
        return (await completions.create(model=model, messages=messages)).choices[0].message.content

    async def our_structured() -> object:
        return await app.ai(messages=MESSAGES, schema=Advice)

    async def their_structured() -> object:
        completion = await completions.parse(model=NAME, messages=MESSAGES, response_format=Advice)
        return completion.choices[0].message.parsed

    async def our_streamed(model: str | None = None) -> object:
        return "".join([delta async for delta in app.ai_stream(messages=MESSAGES, model=model)])

    async def their_streamed(model: str = NAME) -> object:
        chunks = await completions.create(
            model=model, messages=MESSAGES, stream=True, stream_options={"include_usage": True}
        )
        return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks if chunk.choices])

    return {
        "plain": (our_plain, their_plain),
        "plain, with cost": (our_priced, their_plain),
        "plain, 20 ms": (partial(our_plain, SLOW_NAME), partial(their_plain, SLOW_NAME)),
        "structured": (our_structured, their_structured),
        "streamed": (our_streamed, their_streamed),
        "streamed, 20 ms": (partial(our_streamed, SLOW_NAME), partial(their_streamed, SLOW_NAME)),
        "document, 100 kB": (partial(our_plain, messages=DOCUMENT), partial(their_plain, messages=DOCUMENT)),
        "image, 2 MB": (partial(our_plain, messages=PICTURE), partial(their_plain, messages=PICTURE)),
    }


async def cpu_microseconds(call: Call, count: int, concurrency: int) -> float:
    remaining = iter(range(count))

    async def keep_calling() -> None:
        for _ in remaining:
            if not await call():
                raise RuntimeError("A call gave an empty answer, so its timing would mean nothing.")

    started = time.process_time()
    await asyncio.gather(*(keep_calling() for _ in range(concurrency)))
    return (time.process_time() - started) / count * 1e6


async def compare(pairs: dict[str, tuple[Call, Call]], count: int, rounds: int) -> None:
    for kind, pair in pairs.items():
        for concurrency in (1, 20):
            size = count // 5 if kind.endswith("ms") and concurrency == 1 else count
            timings = [[await cpu_microseconds(call, size, concurrency) for call in pair] for _ in range(rounds + 1)]
            # The first round pays for imports and connections.
            mine, other = (statistics.median(column) for column in zip(*timings[1:], strict=True))
            ratio = statistics.median(ours / theirs for ours, theirs in timings[1:])
            print(f"{kind:<18}{concurrency:>8}{mine:>10.0f}{other:>10.0f}{ratio:>8.2f}")


async def measure(url: str, server: LocalServer, count: int, rounds: int) -> None:
    app = Agent("asker", model=HTTPChatModel(url, NAME, "unused"))
    async with AsyncOpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0) as theirs:

        @app.traversal(timeout_seconds=None)
        async def table(kind: str) -> None:
            await compare({kind: calls(app, theirs)[kind]}, count, rounds)

        print(f"Client CPU for one call, in µs: median of {rounds} rounds of {count} calls")
        print(f"\nOutside a step\n{HEADING}")
        await compare(calls(app, theirs), count, rounds)
        print(f"\nIn a step\n{HEADING}")
        async with Client(server.url, server.api_key) as client, Worker(app, endpoint=client.endpoint):
            for kind in calls(app, theirs):
                await client.traverse("asker.table", {"kind": kind})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--calls", type=int, default=60, help="in each round")
    parser.add_argument("--rounds", type=int, default=25)
    options = parser.parse_args()

    command = [sys.executable, "-m", "examples.python.features.resilience.fixture_model", "--port", "0"]
    command += ["--stall-seconds", "0.02"]
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, text=True) as fixture:
        try:
            assert fixture.stdout
            with tempfile.TemporaryDirectory() as folder, LocalServer(Path(folder)) as server:
                uvloop.run(measure(fixture.stdout.readline().split()[-1], server, options.calls, options.rounds))
        finally:
            fixture.terminate()


if __name__ == "__main__":
    main()
