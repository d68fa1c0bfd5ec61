"""The REST API and the link, as a program in another language would use them."""

import asyncio
import json
import re
import uuid

import aiohttp
import jsonschema
import psycopg
import pytest

from atfgraph.wire.operations import OPERATIONS
from runs.operations.table import _FUNCTIONS
from tests.support.waiting import until


async def post(http, path, body=None, **options):
    reply = await http.post(f"/api/v1{path}", json=body, **options)
    return reply.status, await reply.json()


async def test_a_worker_and_a_client_can_live_on_rest_alone_and_get_what_the_document_says(http, label):
    document = await (await http.get("/api/v1/openapi.json")).json()
    routes = {
        route["operationId"]: (method, path, route)
        for path, each in document["paths"].items()
        for method, route in each.items()
    }

    async def call(operation, body=None, query=None, **in_path):
        method, path, route = routes[operation]
        reply = await http.request(method, path.format(**in_path), json=body, params=query)
        answer = await reply.json()
        assert reply.status == 200, answer
        for part, value in ((route["responses"]["200"], answer), (route.get("requestBody"), body)):
            if value is not None:
                jsonschema.validate(
                    value, part["content"]["application/json"]["schema"] | {"components": document["components"]}
                )
        return answer

    worker_id = str(uuid.uuid4())
    await call("register_worker", {"worker_id": worker_id, "node": label, "capabilities": [{"name": "add"}]})
    claiming = asyncio.ensure_future(call("claim", {"permits": 1}, {"wait": 30}, worker_id=worker_id))
    running = asyncio.ensure_future(call("submit", {"target": f"{label}.add", "input": {"a": 1}}, {"wait": 30}))
    (task,) = (await claiming)["items"]
    step_id, lease = task["step_id"], {"lease_token": task["lease_token"]}
    assert await call("renew", worker_id=worker_id) == {"held": {task["lease_token"]: step_id}}
    await call("progress", lease | {"data": "half"}, step_id=step_id)
    await call("complete", lease | {"result": task["input"]["a"] + 1}, step_id=step_id)

    assert {"id": step_id, "status": "completed", "result": 2, "error": None}.items() <= (await running).items()
    assert (await call("get_step", step_id=step_id)) == await running == await call("cancel", step_id=step_id)
    assert [step["id"] for step in (await call("get_path", step_id=step_id))["items"]] == [step_id]
    assert (await call("list_events", query={"after": 2}, step_id=step_id))["items"][0]["data"] == {"data": "half"}
    assert [run["id"] for run in (await call("list_runs", query={"target": f"{label}.add"}))["items"]] == [step_id]


async def test_every_route_answers_401_to_no_key_and_to_a_wrong_key(server, http):
    document = await (await http.get("/api/v1/openapi.json")).json()
    routes = [
        (method, re.sub(r"{\w+}", str(uuid.uuid4()), path))
        for path, each in document["paths"].items()
        for method in each
    ]

    assert len(routes) == len(OPERATIONS) + 1 == len(_FUNCTIONS) + 1
    for headers in ({}, {"Authorization": "Bearer atfg_wrong"}, {"Authorization": f"Basic {server.api_key}"}):
        async with aiohttp.ClientSession(server.url, headers=headers) as stranger:
            for method, path in routes:
                reply = await stranger.request(method, path)
                assert (reply.status, (await reply.json())["error"]["code"]) == (401, "unauthenticated"), path
            with pytest.raises(aiohttp.WSServerHandshakeError):
                await stranger.ws_connect("/api/v1/link")


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        (b"{", "invalid_json", "truncated"),
        (b'{"target": "a.b", "input": {"x": "\xff"}}', "invalid_json", "UTF-8"),
        (b'{"target": "a.b", "input": {"x": NaN}}', "invalid_json", "malformed"),
        (b"[]", "invalid_request", "Expected `object`"),
        (b"{}", "invalid_request", "missing required field `target`"),
        (b'{"target": "a.b", "sesion_id": "x"}', "invalid_request", "unknown field `sesion_id`"),
        (b'{"target": "a.b", "session_id": "\\u0000"}', "invalid_request", "session_id"),
        (b'{"target": "a.b", "input": [1]}', "invalid_payload", "JSON object"),
        (b'{"target": "a.b", "input": {"x": %b}}' % (b"[" * 200 + b"]" * 200), "nesting_too_deep", "200 levels"),
        (b'{"target": "a.b", "input": %b}' % (b"[" * 100_000), "nesting_too_deep", "200 levels"),
    ],
    ids=range(10),
)
async def test_a_bad_body_is_refused_with_its_cause(http, body, code, words):
    reply = await http.post("/api/v1/steps", data=body)
    error = (await reply.json())["error"]

    assert (reply.status, error["code"]) == (400, code)
    assert words in error["message"]


async def test_runs_and_paths_are_paged_by_cursor(manual, client, http):
    worker = await manual()
    handles = [await client.submit(worker.target) for _ in range(5)]
    parent = await worker.claim()
    children = [await worker.child(parent, str(n)) for n in range(4)]

    async def pages(path, **query):
        found = []
        while True:
            page = await (await http.get(f"/api/v1{path}", params={"limit": 2} | query)).json()
            found.append([item["id"] for item in page["items"]])
            if page["next_cursor"] is None:
                return found
            query["cursor"] = page["next_cursor"]

    runs, steps = [handle.id for handle in reversed(handles)], [parent.step_id, *(child.id for child in children)]
    assert await pages("/runs", target=worker.target) == [runs[:2], runs[2:4], runs[4:]]
    assert await pages(f"/steps/{children[0].id}/path") == [steps[:2], steps[2:4], steps[4:]]


async def test_events_stream_as_sse_from_the_last_event_id(manual, http):
    worker = await manual()
    reply = await http.post("/api/v1/steps", data=json.dumps({"target": worker.target, "input": {"a": [1]}}, indent=2))
    url, task = f"/api/v1/steps/{(await reply.json())['id']}/events", await worker.claim()

    async def stream(last):
        return await http.get(url, headers={"Accept": "text/event-stream", "Last-Event-ID": str(last)})

    whole, resumed = await stream(0), await stream(2)
    await worker.complete(task, "ok")

    frames = re.findall(r"id: (\d+)\nevent: (\w+)\ndata: (.*)\n\n", await whole.text())
    assert [(number, kind, json.loads(data)["data"]) for number, kind, data in frames] == [
        ("1", "queued", {"input": {"a": [1]}}),
        ("2", "started", {"attempt": 1}),
        ("3", "completed", {"result": "ok"}),
    ]
    assert re.findall(r"^id: (\d+)", await resumed.text(), re.MULTILINE) == ["3"]
    assert (await stream(3)).status == 204


async def test_three_hundred_open_streams_hold_no_database_connection(manual, client, http, server):
    worker = await manual()
    handle = await client.submit(worker.target)
    url = f"/api/v1/steps/{handle.id}/events"
    streams = await asyncio.gather(*(http.get(url, headers={"Accept": "text/event-stream"}) for _ in range(300)))

    assert (await post(http, "/steps", {"target": worker.target}))[0] == 200
    assert (await client.runs(limit=1))[0].target == worker.target
    assert server.value("SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'") < 45
    await handle.cancel()
    assert all("event: cancelled" in text for text in await asyncio.gather(*(stream.text() for stream in streams)))


async def test_a_stuck_console_query_does_not_delay_the_link(app, serve, client, server, console):
    app.skill(name="work")(lambda: "ok")
    await serve(app)
    with psycopg.connect(server.database_url) as blocker:
        blocker.execute("LOCK TABLE django_session")
        pages = [asyncio.ensure_future(console.get("/runs/")) for _ in range(6)]
        await until(lambda: server.value("SELECT count(*) FROM pg_locks WHERE NOT granted") >= 4, "the pages to block")

        handle = await client.submit(f"{app.name}.work")
        assert await handle.result(timeout=10) == "ok"
        assert len((await asyncio.wait_for(handle.path(), 10)).items) == 1
        assert not any(page.done() for page in pages)
    assert {reply.status for reply in await asyncio.gather(*pages)} == {200}


async def test_a_batch_answers_each_operation_by_itself(manual, http):
    worker = await manual()
    status, answers = await post(
        http,
        "/batch",
        [
            {"id": 1, "op": "submit", "request": {"target": worker.target}},
            {"id": 2, "op": "submit", "request": {"target": 7}},
            {"id": 3, "op": "levitate"},
            {"id": 4, "op": "get_step", "request": {"step_id": str(uuid.uuid4())}},
        ],
    )

    assert (status, {answer["id"]: answer["status"] for answer in answers}) == (200, {1: 200, 2: 400, 3: 400, 4: 404})


@pytest.mark.parametrize("frame", [b"", b"{", b'[{"id": "x"}]', b"[" * 100_000, b"\xff"], ids=range(5))
async def test_a_malformed_frame_closes_only_its_own_link(http, frame):
    async with http.ws_connect("/api/v1/link") as good, http.ws_connect("/api/v1/link") as bad:
        await bad.send_bytes(frame)
        assert (await bad.receive()).data == 4400
        await good.send_str('[{"id": 5, "op": "hello"}]')
        while not (answers := json.loads((await good.receive()).data)):
            pass

    assert (answers[0]["id"], answers[0]["body"]["caller"]) == (5, "key:admin")


async def test_the_openapi_document_requires_every_path_parameter(http):
    paths = (await (await http.get("/api/v1/openapi.json")).json())["paths"]
    parameters = [each for path in paths.values() for route in path.values() for each in route.get("parameters", ())]

    in_path = [each for each in parameters if each["in"] == "path"]
    assert {each["name"] for each in in_path} >= {"step_id", "name"}
    assert [each for each in in_path if not each["required"] or "default" in each["schema"]] == []


async def test_a_query_parameter_that_takes_one_value_is_refused_two(http):
    reply = await http.get("/api/v1/runs?status=failed&status=queued")

    assert (reply.status, "status takes one value" in await reply.text()) == (400, True)
