"""Nodes that scale to zero."""

import asyncio
import json
import sys
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web

from atfgraph import Agent, ServerlessHost, current_context
from atfgraph.testing import ScriptedModel, tool_call
from atfgraph.testing.server import free_port
from atfgraph.wire import operations as ops
from atfgraph.wire import pings
from atfgraph.wire.nodes import SetWakeUrl
from tests.support.processes import ROOT, atfg, run
from tests.support.waiting import forever, until, until_status


@pytest.mark.own_server
async def test_the_quoter_is_woken_from_zero_under_an_asgi_server_and_stays_warm(processes, client):
    port = free_port()
    secret = (await atfg("wake", "quoter", f"http://127.0.0.1:{port}/")).stdout.strip()

    def start():
        example = "examples.python.features.serverless.agent:asgi"
        return processes.start(
            sys.executable, "-m", "uvicorn", example, "--port", port, cwd=ROOT, ATFGRAPH_WAKE_SECRET=secret
        )

    async def is_asleep():
        return [each.live_workers for each in await client.discover("quoter.quote")] == [0]

    host = start()
    await until(is_asleep, "the host to register and go back to sleep")
    host.kill()
    legs = {"legs": [{"origin": "BNE", "destination": city} for city in ("SYD", "MEL", "SYD")]}
    first = await client.submit("quoter.quote", legs)
    assert (await first.get()).waiting_on.reason == "waking"
    start()
    assert (await first.result())["cache"]["misses"] == 2
    await until(is_asleep, "the host to sleep")

    second = await client.submit("quoter.quote", legs)
    assert ((await second.result())["cache"]["misses"], len((await second.path()).items)) == (2, 1)
    async with aiohttp.ClientSession() as session:
        body = pings.ping_for("quoter")
        forged = await session.post(
            f"http://127.0.0.1:{port}/", data=body, headers={pings.HEADER: pings.signature("guess", body)}
        )
        assert forged.status == 401


@pytest.fixture
async def host(stack):
    """Notes each ping, and answers it with a redirect."""
    received = []

    async def redirect(request):
        received.append((request.path, await request.read(), request.headers[pings.HEADER]))
        raise web.HTTPTemporaryRedirect("/elsewhere")

    runner = web.ServerRunner(web.Server(redirect))
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", port := free_port()).start()
    return SimpleNamespace(url=f"http://127.0.0.1:{port}", received=received)


async def test_a_paused_target_does_not_keep_its_host_awake(manual, client, label, host):
    await (paused := await manual()).leave()
    await atfg("pause", paused.target)
    await client.submit(paused.target)
    await (canary := await manual(f"{label}-canary")).leave()
    await client.submit(canary.target)
    await client.request(ops.SET_WAKE_URL, SetWakeUrl(label, f"{host.url}/paused"))
    await client.request(ops.SET_WAKE_URL, SetWakeUrl(f"{label}-canary", f"{host.url}/canary"))
    await until(lambda: len(host.received) >= 2, "two pings")

    assert [path for path, _, _ in host.received] == ["/canary"] * 2
    for each in (label, f"{label}-canary"):
        await client.request(ops.SET_WAKE_URL, SetWakeUrl(each))


async def test_pings_are_signed_bare_few_and_never_redirected_and_the_node_counts_as_available(
    manual, client, label, host
):
    received = host.received
    worker = await manual(queue_timeout_seconds=0.1)
    await worker.leave()
    hook = await client.request(ops.SET_WAKE_URL, SetWakeUrl(label, f"{host.url}/wake"))
    handles = await asyncio.gather(*(client.submit(worker.target, {"card": "private"}) for _ in range(100)))
    await until(lambda: len(received) >= 2, "the ping to be repeated")

    assert len(received) == 2
    for path, body, signature in received:
        assert (path, set(json.loads(body)), pings.is_genuine(hook.secret, body, signature)) == (
            "/wake",
            {"node", "timestamp"},
            True,
        )
    assert (await handles[0].get()).status == "queued"
    await client.request(ops.SET_WAKE_URL, SetWakeUrl(label))
    await until_status(handles[0], "timed_out")


async def test_a_lambda_hands_back_what_it_cannot_finish_in_its_time(app, client):
    @app.skill(max_recoveries=0)
    async def work():
        return await forever() if current_context().attempt == 1 else "done"

    host = ServerlessHost(app, secret="s")

    def invoke(secret, milliseconds):
        body = pings.ping_for(app.name)
        event = {"headers": {pings.HEADER.lower(): pings.signature(secret, body)}, "body": body.decode()}
        return asyncio.to_thread(
            host.lambda_handler, event, SimpleNamespace(get_remaining_time_in_millis=lambda: milliseconds)
        )

    assert json.loads((await invoke("s", 30_000))["body"]) == {"claimed": 0}
    handle = await client.submit(f"{app.name}.work")
    assert (await invoke("wrong", 30_000))["statusCode"] == 401
    assert json.loads((await invoke("s", 6000))["body"]) == {"claimed": 1}
    assert (await handle.get()).status == "queued"
    await invoke("s", 30_000)

    assert await handle.result() == "done"


async def test_only_a_handler_that_gets_no_further_in_a_whole_invocation_fails(app, client):
    @app.skill
    async def stuck():
        await app.progress("Starting")
        await forever()

    @app.skill
    async def advances():
        attempt = current_context().attempt
        for number in range(attempt):
            await app.once(f"part {number}", lambda: None)
        return await forever() if attempt < 5 else "done"

    @app.skill
    async def sleeps():
        await asyncio.sleep(6)
        return "done"

    host = ServerlessHost(app, 1.5)
    await host.drain()
    failing, *others = [await client.submit(each) for each in (stuck, advances, sleeps)]
    for _ in range(8):
        await host.drain()

    step = await failing.get()
    assert (step.status, step.error and step.error.code) == ("failed", "invocation_too_short")
    assert [await each.result(1) for each in others] == ["done", "done"]


FROZEN_ONCE_IT_ANSWERS = """
import logging, os
from atfgraph import ServerlessHost

app.skill(name="work")(lambda: logging.info("Working"))
ServerlessHost(app).lambda_handler({})
os._exit(0)
"""


async def test_a_host_logs_and_traces_as_a_worker_does_before_it_can_be_frozen(processes, label, client):
    module = processes.module(label, FROZEN_ONCE_IT_ANSWERS)

    def invoke():
        settings = {
            "ATFGRAPH_LOG_FORMAT": "json",
            "OTEL_TRACES_EXPORTER": "console",
            "OTEL_BSP_SCHEDULE_DELAY": "600000",
        }
        return run(sys.executable, "-m", module.partition(":")[0], cwd=processes.folder, **settings)

    await invoke()
    handle = await client.submit(f"{label}.work")
    done = await invoke()

    (line,) = [json.loads(line) for line in done.stderr.splitlines() if "Working" in line]
    assert line["step_id"] == json.loads(done.stdout)["attributes"]["atfgraph.step_id"] == handle.id


async def test_subagents_stay_for_as_long_as_their_lead_has_work(label, client):
    async def after_they_have_been_idle(_):
        await asyncio.sleep(0.3)
        return tool_call(f"{label}-aide", user_message="Help")

    aide = Agent(f"{label}-aide", instructions="Help.", model=ScriptedModel("Helped."))
    host = ServerlessHost(Agent(label, subagents=[aide], model=ScriptedModel(after_they_have_been_idle, "Done.")), 15)
    await host.drain()
    handle = await client.submit(f"{label}.run", {"user_message": "Go"})

    assert await host.drain() == 2
    assert (await handle.result())["subagent_executions"][0]["final_text"] == "Helped."
