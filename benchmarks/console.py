"""Measure the Console over a large history: its pages, a large run, how soon a change shows, and what open pages cost.

python -m benchmarks.console [--quick]
"""

import argparse
import asyncio
import contextlib
import itertools
import math
import os
import random
import shutil
import statistics
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path

import aiohttp
import psycopg
from playwright.async_api import Page, async_playwright

from atfgraph import Agent, Client
from atfgraph.testing import LocalServer
from atfgraph.wire import operations as ops
from atfgraph.wire.fields import Nothing
from atfgraph.worker import Worker
from benchmarks.rig import one_round

app = Agent("bench", capacity=200)


@app.skill()
async def noop(value: int = 0) -> int:
    return value


@app.traversal()
async def listen() -> None:
    while True:
        await app.note(f"Heard {await app.wait_for('next')}.")


@app.traversal()
async def fan_out(width: int) -> int:
    return sum(await asyncio.gather(*(app.traverse("noop", value=value) for value in range(width))))


# Runs of five steps over 30 days. One in 50 failed, one in 10 has a session and one in 5 called a model.
SEED = r"""
CREATE TEMP TABLE seed AS
SELECT run, place, run * 5 + place AS number, at, place = 0 AND mod(run, 50) = 0 AS failed,
    (lpad(to_hex((date_part('epoch', at) * 1000)::bigint), 12, '0') || left(md5(run::text), 19) || place)::uuid AS id,
    (lpad(to_hex((date_part('epoch', at) * 1000)::bigint), 12, '0') || left(md5(run::text), 19) || 0)::uuid AS root_id
FROM generate_series(1, {runs}) AS run, generate_series(0, 4) AS place,
    LATERAL (SELECT now() - interval '30 days' * (1 - run / {runs}.0) AS at) AS clock;

INSERT INTO runs_step (id, number, root_id, parent_id, key, depth, attached, target, version, caller, owner, session_id,
    labels, priority, max_attempts, max_recoveries, state, attempt, last_sequence, step_count, error, created_at,
    started_at, attempt_started_at, finished_at)
SELECT id, number, root_id, nullif(root_id, id), id, least(place, 1), true,
    CASE WHEN run = 1 THEN 'rare' ELSE 'node' || mod(run + place, 20) END || '.skill', '1.0.0',
    CASE WHEN place = 0 THEN 'key:app' || mod(run, 7) ELSE 'node:node' || mod(run, 20) END, 'key:app' || mod(run, 7),
    CASE WHEN mod(run, 10) = 0 THEN 'chat-' || run / 100 END,
    CASE WHEN place = 0 THEN jsonb_build_object('tenant', 't' || mod(run, 1000), 'region', 'au') END, 0, 1, 3,
    CASE WHEN failed THEN 'failed' ELSE 'completed' END, 1, 1, 5,
    CASE WHEN failed THEN '{{"code": "guardrail_violation", "message": "Refused."}}'::bytea END,
    at, at, at, at + random() * interval '2 s'
FROM seed ORDER BY number;
SELECT setval('runs_step_number', (SELECT max(number) FROM seed));

INSERT INTO runs_event (step_id, sequence, attempt, at, type, body) SELECT id, 1, 0, at, 'queued', '{{}}' FROM seed;
INSERT INTO runs_attempt (step_id, number, token, worker_id, started_at, finished_at, outcome)
SELECT id, 1, id, id, at, at, 'completed' FROM seed;
INSERT INTO runs_guardrailfailure (step_id, root_id, attempt, at, rule, phase, reason)
SELECT id, id, 1, at, 'rule' || mod(run, 3), 'input', 'Refused.' FROM seed WHERE failed;
INSERT INTO runs_modelcall (id, step_id, root_id, attempt, at, node, model, input_tokens, output_tokens, cost)
SELECT id, id, root_id, 1, at, 'node' || mod(run, 20), 'model' || mod(run, 3), 900, 120, 0.004
FROM seed WHERE place = 1 AND mod(run, 5) = 0;
"""
FILTERS = [
    *("", "before=500", "status=failed", "status=running", "status=completed", "status=cancelled"),
    *("target=node3.skill", "target=rare.skill", "node=node3", "node=rare", "session=chat-7", "caller=key:app3"),
    *("label=tenant%3Dt7", "label=region%3Dau", "label=tenant", "label=unknown", "guardrail=*", "guardrail=rule1"),
    *("since=1h", "since=7d", "until=20d", "id=01", "status=failed&node=node3&since=7d"),
]
PAGES = [
    *("/nodes/", "/nodes/bench/", "/approvals/", "/sessions/", "/sessions/turns/?id=chat-7&caller=key:app0"),
    *("/usage/", "/usage/?days=90", "/schedules/", "/admin/runs/step/", "/admin/runs/step/?state=failed"),
    *("/admin/runs/step/?q=rare.skill", "/admin/runs/step/?q=node3.skill", "/admin/runs/step/?state=running"),
    *(
        "/admin/runs/listedattempt/?outcome=failed",
        "/admin/runs/guardrailfailure/?q=unknown",
        "/admin/runs/listedattempt/",
        "/admin/runs/guardrailfailure/",
    ),
]
OPEN_PAGES = {
    "none": [],
    "ten Runs pages": ["/runs/"] * 10,
    "ten different pages": [*(f"/runs/?{query}" for query in FILTERS[:7]), "/nodes/", "/sessions/", "/usage/"],
}
# Resolves with the time at which a condition holds on the page.
SEEN = """new Promise(done => {
    const look = () => CONDITION && done(Date.now());
    document.addEventListener("shown", look);
    look();
})"""


def seed(server: LocalServer, steps: int) -> None:
    with psycopg.connect((server.home.path / "postgres.url").read_text(), autocommit=True) as connection:
        connection.execute(SEED.format(runs=steps // 5).encode())
        connection.execute("VACUUM ANALYZE")
        connection.execute("CHECKPOINT")


async def sign_in_link(client: Client) -> str:
    return (await client.request(ops.CREATE_SIGN_IN_LINK, Nothing())).path


async def time_pages(session: aiohttp.ClientSession, run_id: str) -> None:
    async def fetch(address: str) -> float:
        began = time.perf_counter()
        await (await session.get(address, raise_for_status=True)).read()
        return 1000 * (time.perf_counter() - began)

    print(f"{'page':<52}{'first':>8}{'median':>8}  ms")
    for address in [*(f"/runs/?{query}" for query in FILTERS), f"/runs/{run_id}/", *PAGES]:
        first, *later = [await fetch(address) for _ in range(6)]
        print(f"{address:<52}{first:8.0f}{statistics.median(later):8.0f}")


async def time_large_run(page: Page, client: Client, width: int) -> None:
    handle = await client.submit("bench.fan_out", {"width": width - 1})
    await handle.result()
    began = time.perf_counter()
    await page.goto(f"/runs/{handle.id}/")
    await page.locator("#tree a").nth(1).click()
    await page.locator(".panel h2", has_text="bench.noop").wait_for()
    print(f"A run of {width:,} steps opens and shows a chosen step in {1000 * (time.perf_counter() - began):.0f} ms")


async def time_changes(page: Page, client: Client, when: str) -> None:
    async def new_run() -> str:
        """Under load, later runs may have pushed it off the list by the time that it is drawn."""
        at = (await (await client.submit("bench.noop")).get()).created_at.isoformat(timespec="milliseconds")
        return f'document.querySelector("#runs time")?.dateTime >= "{at}"'

    async def new_step() -> str:
        await watched.signal("next", number := next(numbers))
        return f'document.querySelector("#notes")?.textContent.includes("Heard {number}.")'

    watched, numbers = await client.submit("bench.listen"), itertools.count()
    for name, address, change in (("Runs", "/runs/", new_run), ("a run's page", f"/runs/{watched.id}/", new_step)):
        await page.goto(address)
        await page.mouse.move(0, 0)
        delays = []
        for _ in range(20):
            await asyncio.sleep(random.uniform(0.4, 0.8))
            began = time.time()
            delays.append(await page.evaluate(SEEN.replace("CONDITION", await change())) - 1000 * began)
        print(f"{when}, a change shows on {name} in {statistics.median(delays):.0f} ms, at most {max(delays):.0f}")
    await watched.cancel()
    await page.goto("about:blank")


@contextlib.asynccontextmanager
async def open_consoles(session: aiohttp.ClientSession, url: str, addresses: list[str]) -> AsyncIterator[None]:
    """Each asks of the server what a visible page does, without a browser to compete for the machine."""

    async def watch(address: str) -> None:
        async with session.ws_connect("/live/", origin=url) as socket:
            while True:
                await socket.send_json({"url": address})
                await socket.receive_str()

    tasks = [asyncio.create_task(watch(address)) for address in addresses]
    yield
    for task in tasks:
        task.cancel()


async def throughput(client: Client, seconds: float) -> float:
    return await one_round(lambda _: client.traverse("bench.noop"), 200, seconds)


async def measure(server: LocalServer, quick: bool) -> None:
    jar = aiohttp.CookieJar(unsafe=True)
    async with Client() as client, Worker(app), aiohttp.ClientSession(server.url, cookie_jar=jar) as session:
        await session.get(await sign_in_link(client))
        await time_pages(session, (await client.runs(limit=1))[0].id)
        async with async_playwright() as playwright:
            browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = await browser.new_page(base_url=server.url)
            await page.goto(await sign_in_link(client))
            await time_large_run(page, client, 1000 if quick else 10_000)
            await time_changes(page, client, "Idle")
            async with open_consoles(session, server.url, ["/runs/"] * 9):
                load = asyncio.create_task(throughput(client, math.inf))
                await asyncio.sleep(3)
                await time_changes(page, client, "At full load with ten pages open")
                load.cancel()
        rates: dict[str, list[float]] = {name: [] for name in OPEN_PAGES}
        for name in [*OPEN_PAGES, *reversed(OPEN_PAGES)] * (1 if quick else 2):
            async with open_consoles(session, server.url, OPEN_PAGES[name]):
                await throughput(client, 2)
                rates[name].append(await throughput(client, 2 if quick else 6))
        alone = statistics.mean(rates.pop("none"))
        for name, watched in rates.items():
            print(f"{alone:,.0f} runs/s alone, and {statistics.mean(watched) / alone - 1:+.1%} with {name} open")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="20,000 stored steps, not 1,000,000")
    quick = parser.parse_args().quick
    with tempfile.TemporaryDirectory() as folder, LocalServer(Path(folder)) as server:
        os.environ.pop("ATFGRAPH_API_KEY", None)
        os.environ.update(server.environment)
        seed(server, 20_000 if quick else 1_000_000)
        asyncio.run(measure(server, quick))


if __name__ == "__main__":
    main()
