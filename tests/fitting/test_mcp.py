"""MCP, with the official client, on stdio and over HTTP in both eras of the protocol."""

import asyncio
import contextlib
import signal

import aiohttp
import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError

from atfgraph import Agent, HandlerError, current_context
from atfgraph.mcp.caller import Caller
from atfgraph.mcp.server import ToolServer
from atfgraph.wire import operations as ops
from atfgraph.wire.access import KeyRequest
from atfgraph.wire.policies import AccessPolicy
from tests.support.processes import ATFG
from tests.support.waiting import forever, until, until_status

MODES = ["auto", "legacy"]


@contextlib.asynccontextmanager
async def over_http(server, key, mode="auto", query=""):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=60, trust_env=False) as http,
        mcp.Client(streamable_http_client(f"{server.url}/mcp{query}", http_client=http), mode=mode) as client,
    ):
        yield client


def over_stdio(server, key, mode="auto"):
    environment = server.environment | {"ATFGRAPH_API_KEY": key}
    return mcp.Client(mcp.StdioServerParameters(command=str(ATFG), args=["mcp"], env=environment), mode=mode)


@pytest.fixture
async def node(app, serve):
    @app.traversal()
    async def quote(city: str, nights: int = 1):
        """Price a stay."""
        await app.note("Asking around")
        return {"city": city, "price": await app.traverse("rate") * nights}

    @app.skill()
    async def rate():
        await app.progress({"found": 2})
        return 90

    @app.skill()
    async def broken():
        raise HandlerError("No rooms.", code="sold_out")

    @app.skill()
    async def endless():
        await forever()

    await serve(app)
    return app.name


async def tool_names(session, node):
    return {tool.name for tool in (await session.list_tools()).tools if tool.name.startswith(node)}


async def begin_endless(session, node, client):
    started = asyncio.get_running_loop().create_future()

    async def on_progress(progress, total, message):
        if not started.done():
            started.set_result(client.handle(message.removeprefix("Run ")))

    call = asyncio.create_task(session.call_tool(f"{node}_endless", progress_callback=on_progress))
    return call, await asyncio.wait_for(started, 30)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("connect", [over_http, over_stdio])
async def test_a_client_lists_calls_follows_and_cancels(connect, mode, server, node, key_for, client):
    key, heard = await key_for("caller"), []
    await client.request(ops.ADD_POLICY, AccessPolicy(node, "deny", f"key:{key.name}", f"{node}.broken"))

    async def on_progress(progress, total, message):
        heard.append((progress, message))

    async with connect(server, key.key, mode) as session:
        tools = {tool.name: tool for tool in (await session.list_tools()).tools if tool.name.startswith(node)}
        reply = await session.call_tool(f"{node}_quote", {"city": "SYD", "nights": 2}, progress_callback=on_progress)
        with pytest.raises(MCPError, match="no tool named"):
            await session.call_tool(f"{node}_broken")
        call, handle = await begin_endless(session, node, client)
        call.cancel()
        await until_status(handle, "cancelled")

    assert set(tools) == {f"{node}_quote", f"{node}_rate", f"{node}_endless"}
    assert tools[f"{node}_quote"].description == "Price a stay."
    assert tools[f"{node}_quote"].input_schema["required"] == ["city"]
    assert reply.structured_content == {"city": "SYD", "price": 180}
    run = await client.get(reply.meta["atfgraph/run_id"])
    assert (run.status, run.caller) == ("completed", f"key:{key.name}")
    assert heard == [(1, f"Run {run.id}"), (2, f"{node}.quote: Asking around"), (3, f'{node}.rate: {{"found":2}}')]


async def test_a_failure_is_a_result_that_the_model_can_read(server, node):
    async with over_http(server, server.api_key) as session:
        failed = await session.call_tool(f"{node}_broken")
        invalid = await session.call_tool(f"{node}_quote", {"nights": "two"})
        plain = await session.call_tool(f"{node}_rate")

    assert (failed.is_error, invalid.is_error, plain.is_error) == (True, True, False)
    assert "(sold_out)" in failed.content[0].text
    assert "Traceback" not in failed.content[0].text
    assert "city" in invalid.content[0].text
    assert plain.content[0].text == "90"


async def test_a_clients_trace_becomes_the_runs(server, manual):
    worker, parent = await manual(), f"00-{'a' * 32}-{'b' * 16}-01"
    async with over_http(server, server.api_key) as session:
        call = asyncio.create_task(session.call_tool(worker.target.replace(".", "_"), meta={"traceparent": parent}))
        await worker.complete(task := await worker.claim())
        await call

    assert task.trace == parent


async def test_a_silent_run_says_why_it_waits(client, manual, monkeypatch):
    monkeypatch.setattr("atfgraph.mcp.server._REASON_SECONDS", 0.05)
    worker, heard = await manual(), []
    await worker.leave()

    async def on_progress(progress, total, message):
        heard.append(message)

    async with mcp.Client(ToolServer(lambda _: Caller(client.channel(), worker.id)).server, mode="legacy") as session:
        call = asyncio.create_task(session.call_tool(worker.target.replace(".", "_"), progress_callback=on_progress))
        await until(lambda: len(heard) > 1, "a reason")
        call.cancel()

    assert "worker" in heard[1]


async def test_names_suit_model_apis_and_never_collide(server, label, serve):
    for node, name in ((label, "a_b"), (f"{label}_a", "b"), (label + "é", "x" * 90)):
        agent = Agent(node)
        agent.skill(name=name)(lambda: current_context().agent.name)
        await serve(agent)

    async with over_http(server, server.api_key, query=f"?targets={label}*") as session:
        tools = (await session.list_tools()).tools
        answers = {tool.title: (await session.call_tool(tool.name)).content[0].text for tool in tools}

    assert len(answers) == 3
    assert all(target.partition(".")[0] == node for target, node in answers.items())
    assert all(tool.name.isascii() and "." not in tool.name and len(tool.name) <= 64 for tool in tools)


@pytest.mark.parametrize("role", ["viewer", "worker", "operator"])
async def test_a_key_has_no_tool_that_it_can_see_but_not_call(server, node, key_for, client, role):
    key = await key_for(role, [node] if role == "worker" else [])
    if role == "operator":
        await client.request(ops.ADD_POLICY, AccessPolicy(node, "deny", f"key:{key.name}", f"{node}.*"))

    async with over_http(server, key.key) as session:
        assert await tool_names(session, node) == set()


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer atfg_wrong"}])
@pytest.mark.parametrize("path", ["/mcp", "/metrics"])
async def test_a_missing_or_wrong_key_is_refused(server, path, headers):
    async with aiohttp.request("POST", server.url + path, headers=headers, json={}) as response:
        assert (response.status, (await response.json())["error"]["code"]) == (401, "unauthenticated")


async def test_revoking_the_key_ends_the_wait_and_not_the_run(server, node, key_for, client):
    key = await key_for("caller")
    async with over_http(server, key.key) as session:
        call, handle = await begin_endless(session, node, client)
        await client.request(ops.REVOKE_KEY, KeyRequest(key.name))

        assert "unauthenticated" in (await call).content[0].text
    assert not (await handle.get()).is_finished


async def test_a_cancellation_reaches_only_its_own_run_through_any_server(server, twin, node, http, client):
    accept = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-06-18"}

    async def begin(session):
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": f"{node}_endless"}}
        response = await http.post("/mcp", json=call, headers=accept | {"Mcp-Session-Id": session})
        (run,) = await until(lambda: client.runs(label=f"mcp={session}/1"), "the run")
        response.close()  # In this era, hanging up cancels nothing.
        return client.handle(run.id)

    mine, theirs = await begin(f"{node}-mine"), await begin(f"{node}-theirs")
    notice = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    await http.post(f"{twin.url}/mcp", json=notice, headers=accept | {"Mcp-Session-Id": f"{node}-mine"})

    await until_status(mine, "cancelled")
    assert not (await theirs.get()).is_finished


@pytest.mark.parametrize("is_interrupted", [False, True])
async def test_a_run_outlives_the_stdio_server_that_started_it(server, node, client, is_interrupted):
    process = await asyncio.create_subprocess_exec(ATFG, "mcp", f"{node}.*", stdin=-1, stdout=-1)
    hello = '{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}'
    process.stdin.write(
        f'{{"jsonrpc":"2.0","id":1,"method":"initialize","params":{hello}}}\n'
        '{"jsonrpc":"2.0","method":"notifications/initialized"}\n'
        f'{{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{{"name":"{node}_endless"}}}}\n'.encode()
    )
    (run,) = await until(lambda: client.runs(node=node), "the run")
    process.send_signal(signal.SIGINT) if is_interrupted else process.stdin.close()

    assert await process.wait() == (-signal.SIGINT if is_interrupted else 0)
    assert not (await client.get(run.id)).is_finished


async def test_a_run_outlives_the_server_that_it_was_started_through(server, twin, node, client):
    with contextlib.suppress(ExceptionGroup):
        async with over_http(twin, server.api_key) as session:
            call, handle = await begin_endless(session, node, client)
            await twin.restart(signal.SIGTERM)
            await asyncio.gather(call, return_exceptions=True)

    assert not (await handle.get()).is_finished
