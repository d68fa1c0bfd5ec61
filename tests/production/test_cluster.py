"""Two servers behind nginx, with real Redis and Celery."""

import asyncio
import signal
import ssl
from collections import Counter

import aiohttp
import pytest
from playwright.async_api import expect

from atfgraph.wire import operations as ops
from atfgraph.wire.fields import Nothing
from atfgraph.wire.payload import Limits
from tests.console.conftest import browser  # noqa: F401
from tests.support.processes import atfg
from tests.support.relay import Relay
from tests.support.waiting import forever, until, until_status

IDLE_SECONDS = 20  # Four times redis-py's socket timeout.


@pytest.fixture
async def https(cluster):
    """Through the proxy, trusting only its certificate."""
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=cluster.nginx.certificate))
    options = {"headers": {"Authorization": f"Bearer {cluster.api_key}"}, "cookie_jar": aiohttp.CookieJar(unsafe=True)}
    async with aiohttp.ClientSession(cluster.nginx.tls_url, connector=connector, **options) as session:
        yield session


async def sign_in_path(client):
    return (await client.request(ops.CREATE_SIGN_IN_LINK, Nothing())).path


async def test_a_client_a_worker_and_a_browser_on_different_servers_see_each_others_work(
    cluster,
    client_at,
    serve_at,
    app,
    browser,  # noqa: F811
):
    app.skill(name="stall")(forever)
    await serve_at(cluster.servers[0], app)
    client = await client_at(cluster.servers[1])
    page = await browser.new_page(base_url=cluster.nginx.tls_url, ignore_https_errors=True)
    await page.goto(link := await sign_in_path(client))

    handle = await client.submit(f"{app.name}.stall")
    await expect(page.get_by_role("row").filter(has_text=f"{app.name}.stall")).to_contain_text("running")
    await page.goto(f"/runs/{handle.id}/")
    page.on("dialog", lambda dialog: dialog.accept())
    await page.get_by_role("button", name="Cancel").first.click()

    await until_status(handle, "cancelled")
    assert all(cookie["secure"] for cookie in await page.context.cookies())
    assert link not in (cluster.folder / "access.log").read_text()


async def test_a_link_and_a_console_that_have_been_idle_still_get_updates(
    cluster, client_at, serve_at, app, https, stack, caplog
):
    app.skill(name="answer")(lambda: 42)
    await serve_at(cluster.nginx, app)
    client = await client_at(relay := await stack.enter_async_context(Relay(cluster.nginx.port)))
    await https.get(await sign_in_path(client))

    async with https.ws_connect("/live/", origin=cluster.nginx.tls_url) as live:
        connections = relay.connections
        await asyncio.sleep(IDLE_SECONDS)
        for _ in range(2):  # The first news may be from before it.
            await live.send_json({"url": f"/runs/?node={app.name}"})
            assert await client.traverse(f"{app.name}.answer") == 42
            assert (await live.receive(timeout=30)).data.startswith("0 200")

    assert relay.connections == connections
    assert "the link closed" not in caplog.text


async def test_a_rolling_restart_loses_nothing_and_runs_nothing_twice(cluster, client_at, serve_at, app):
    runs, restarted = Counter(), asyncio.Event()

    @app.skill(max_recoveries=0)
    async def work(name: str):
        runs[name] += 1
        await (restarted.wait() if name.startswith("long") else asyncio.sleep(0.02))
        return name

    async def keep_calling(caller):
        names = []
        while not restarted.is_set():
            names.append(f"{caller}/{len(names)}")
            assert await client.traverse(f"{app.name}.work", {"name": names[-1]}) == names[-1]
        return names

    await serve_at(cluster.nginx, app, capacity=20)
    client = await client_at(cluster.nginx)
    callers = asyncio.gather(*map(keep_calling, ["long-1", "long-2", "short-1", "short-2"]))
    await until(lambda: len(runs) >= 4, "steps to be running")
    for server in cluster.servers:
        await server.restart(signal.SIGTERM)
    restarted.set()

    assert runs == Counter(name for names in await callers for name in names)


async def test_celery_still_sweeps_after_redis_has_restarted_twice(cluster, client_at, processes, label, https):
    module = processes.module(
        label,
        """
        @app.skill()
        async def work():
            mark("started")
            await asyncio.sleep(3600 * (current_context().attempt == 1))
            return current_context().attempt
        """,
    )
    reach = {"ATFGRAPH_SERVER": cluster.nginx.url, "ATFGRAPH_API_KEY": cluster.api_key}
    worker, client = processes.worker(module, **reach), await client_at(cluster.nginx)
    await until(lambda: client.discover(f"{label}.work"), "the worker")
    handle = await client.submit(f"{label}.work")
    await until(processes.marks, "the step to start")
    for _ in range(2):
        await cluster.redis.restart(signal.SIGKILL)
    worker.kill()
    processes.worker(module, **reach)

    assert await handle.result(timeout=60) == 2
    health = await (await https.get("/health")).json()
    assert (health["redis"], health["sweep"], type(health["sweep_age_seconds"])) == ("ok", "ok", float)


async def test_the_proxy_passes_the_largest_payload_and_live_events_and_names_its_own_limit(
    cluster, serve_at, app, https
):
    @app.skill()
    async def hold(text: str):
        await app.progress(len(text))
        await forever()

    await serve_at(cluster.nginx, app)
    limits = Limits()
    largest = {"target": f"{app.name}.hold", "input": {"text": "x" * (limits.payload_bytes - 20)}}
    step = await (await https.post("/api/v1/steps", json=largest)).json()
    async with https.get(f"/api/v1/steps/{step['id']}/events?after=1", headers={"Accept": "text/event-stream"}) as live:
        await live.content.readuntil(b"event: progress")
    refused = await https.post("/api/v1/steps", data=b" " * (limits.message_bytes + 1), expect100=True)

    assert (refused.status, (await refused.json())["error"]["code"]) == (413, "payload_too_large")
    await https.post(f"/api/v1/steps/{step['id']}/cancel")


async def test_the_production_settings_pass_djangos_deployment_checks_and_lesser_ones_do_not(cluster):
    check = ("manage", "check", "--deploy", "--fail-level", "WARNING")
    lesser = {"ATFGRAPH_PUBLIC_URL": "", "ATFGRAPH_SECRET_KEY": "", "ATFGRAPH_ALLOWED_HOSTS": "*"}
    good, bad = await asyncio.gather(atfg(*check, **cluster.environment), atfg(*check, **cluster.environment | lesser))

    assert (good.returncode, bad.returncode) == (0, 1), good.stderr
    assert all(name in bad.stderr for name in lesser)
