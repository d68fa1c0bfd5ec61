"""A secret reaches its handler whole, and no read shows it."""

import html
import json
import logging
import re
from typing import Annotated

import pytest
from pydantic import BaseModel, SecretStr

from atfgraph import AccessDenied, Agent, Sensitive, TraversalFailed
from atfgraph.testing import Sandbox, ScriptedModel, tool_call
from atfgraph.wire.marks import MASK
from atfgraph.wire.secrets import Places
from tests.console.conftest import post
from tests.fitting.test_mcp import over_http
from tests.support.processes import atfg
from tests.support.waiting import until

SECRET = "hunter-two"


class Login(BaseModel):
    user: str
    password: SecretStr
    email: Annotated[str, Sensitive] | None = None


@pytest.fixture
def seen():
    return []


@pytest.fixture
def sign_up(app, seen):
    @app.skill
    def issue(pin: Annotated[str, Sensitive]) -> dict[str, Annotated[str, Sensitive]]:
        seen.append(pin)
        return {"token": pin}

    @app.skill
    def unhinted(given):
        seen.append(given)
        return [given]

    @app.traversal
    async def sign_up(logins: list[Login], padding: str = "", spare: SecretStr = SECRET) -> Login:
        login = logins[0]
        seen.append(login.password.get_secret_value())
        seen.append((await app.traverse("issue", pin=login.email))["token"])
        seen.extend(await app.traverse("unhinted", given=login.password))
        await app.memory.run.set("login", login)
        await app.memory.session.set("key", login.password)
        await app.progress(login)
        seen.append(await app.wait_for("code"))
        await app.approval("Go on?", login, timeout=0)
        return login

    return sign_up


GIVEN = {"logins": [{"user": "visible-ada", "password": SECRET, "email": f"{SECRET}@example.com"}]}


@pytest.mark.parametrize("padding", [0, 30_000], ids=["small", "stored apart"])
async def test_no_read_shows_a_secret(app, sign_up, seen, serve, client, http, console, server, padding, caplog):
    caplog.set_level(logging.DEBUG, "atfgraph")
    await serve(app)
    given = GIVEN | {"padding": "x" * padding}
    options = {"session_id": app.name, "idempotency_key": app.name}
    handle = await client.submit(sign_up, given, **options)
    await handle.signal("code", SecretStr(SECRET))
    login = await handle.result(20, returns=Login)
    steps = (await handle.path(waits=True)).items

    assert login == Login(**GIVEN["logins"][0])
    assert set(seen) == {SECRET, login.email}
    log = await handle.event_log(subtree=True)
    repeated = {"target": f"{app.name}.sign_up", "input": given, **options}
    reads = {
        "result": await handle.result(),
        "cancel": (await handle.cancel()).raw,
        "events": [each.raw for each in log],
        "repeat": await (await http.post("/api/v1/steps", json=repeated)).text(),
    }
    reads["atfg events"] = await atfg("events", handle.id, "--json")
    assert [name for name, read in reads.items() if "visible-ada" not in str(read)] == []

    reads |= {"schemas": [each.raw for each in await client.discover(f"{app.name}.*")], "log": caplog.text}
    paths = [f"/api/v1/steps/{step.id}{rest}" for step in steps for rest in ("", "/events")]
    for path in (*paths, f"/api/v1/approvals?root_id={handle.id}&decided=true"):
        reads[path] = await (await http.get(path, raise_for_status=True)).text()
    reads["stream"] = await (await http.get(paths[1], headers={"Accept": "text/event-stream"})).text()
    pages = [f"/runs/{handle.id}/?step={step.id}" for step in steps]
    pages += [f"/sessions/turns/?id={app.name}&caller={steps[0].owner}", f"/admin/runs/step/{handle.id}/change/"]
    pages += [f"/runs/{each.step_id}/events/{each.sequence}/" for each in log if each.type in ("queued", "completed")]
    pages += [f"/runs/{handle.id}/download/", f"/memory/?scope=run:{handle.id}&key=login", "/approvals/?decided"]
    for page in pages:
        reads[page] = await (await console.get(page, raise_for_status=True)).text()
        links = re.findall(r'href="(/[^"]*from=[^"]*)"', reads[page])
        pages += [link for link in set(map(html.unescape, links)) if link not in pages]

    assert any("from=" in page and "visible-ada" in reads[page] for page in pages)
    assert [name for name, read in reads.items() if SECRET in str(read) or "$atfgraph" in str(read)] == []
    assert SECRET not in server.log_file.read_text()


async def test_a_sandbox_hides_what_the_server_would(app, sign_up, seen):
    async with Sandbox(app, replay=True) as box:
        handle = await box.submit(sign_up, GIVEN, session_id="s")
        await handle.signal("code", SecretStr(SECRET))

        assert await handle.result() == {"user": "visible-ada", "password": MASK, "email": MASK}
        assert await handle.result(returns=Login) == Login(**GIVEN["logins"][0])
        assert SECRET not in str([each.raw for each in await handle.event_log(subtree=True)])
        assert set(seen) == {SECRET, f"{SECRET}@example.com"}


async def test_an_error_does_not_quote_a_secret_and_each_retry_gets_it(app, seen, serve, client):
    @app.skill(max_attempts=2, retry_on=ValueError, backoff=(0.01, 0.01))
    def check(token: SecretStr):
        seen.append(token.get_secret_value())
        raise ValueError(f"{token.get_secret_value()!r} has expired")

    await serve(app)
    first = await client.submit(check, {"token": f"{SECRET}\n"})
    with pytest.raises(TraversalFailed, match=rf"'{re.escape(MASK)}' has expired"):
        await first.result(20)
    second = await first.retry()
    with pytest.raises(TraversalFailed):
        await second.result(20)

    assert seen == [f"{SECRET}\n"] * 4
    assert SECRET not in str([(await second.path()).raw, [each.raw for each in await second.event_log()]])


@pytest.mark.parametrize("sent", [SecretStr(SECRET), {"deep": [SecretStr(SECRET)]}])
async def test_an_error_does_not_quote_a_secret_that_no_hint_marks(app, serve, client, sent):
    @app.skill
    def check(token, user):
        raise ValueError(f"{token} of {user} has expired")

    await serve(app)
    handle = await client.submit(check, {"token": sent, "user": "visible-ada"})
    with pytest.raises(TraversalFailed, match=rf"{re.escape(MASK)}.* of visible-ada has expired"):
        await handle.result(20)

    assert SECRET not in str([(await handle.get()).raw, [each.raw for each in await handle.event_log()]])


async def test_a_secret_that_spells_a_target_does_not_change_whose_error_it_is(app, serve, client):
    app.skill(name="inner")(lambda: 1 / 0)

    @app.traversal
    async def outer(token: SecretStr):
        await app.traverse("inner")

    await serve(app)
    with pytest.raises(TraversalFailed) as failure:
        await client.traverse(outer, {"token": f"{app.name}.inner"}, 20)

    assert failure.value.details["cause"]["targets"] == [f"{app.name}.inner"]


async def test_only_its_caller_can_have_a_secret_result(app, serve, client, client_for):
    @app.skill
    def issue() -> Annotated[str, Sensitive]:
        return SECRET

    await serve(app)
    operator = await client_for("operator")
    handle = await operator.submit(issue)

    assert await handle.result(20, returns=str) == SECRET
    assert await handle.result() == await client.handle(handle.id).result() == MASK
    with pytest.raises(AccessDenied, match="only its caller"):
        await client.handle(handle.id).result(returns=str)


async def test_mcp_and_the_cli_mask_a_secret_result(app, serve, server):
    @app.skill
    def issue() -> tuple[str, Annotated[str, Sensitive]]:
        return "visible", SECRET

    await serve(app)
    async with over_http(server, server.api_key) as tools:
        by_mcp = await tools.call_tool(f"{app.name}_issue", {})
    by_cli = await atfg("traverse", f"{app.name}.issue")

    assert json.loads(by_mcp.content[0].text) == ["visible", MASK]
    assert (MASK in str(by_cli), SECRET in str(by_cli)) == (True, False)


async def test_a_secret_stays_hidden_after_its_handler_has_gone(app, serve, client):
    @app.skill
    def check(token: SecretStr): ...

    worker = await serve(app)
    handle = await client.submit(check, {"token": SECRET})
    await handle.result(20)
    await worker.__aexit__()
    edited = Agent(app.name, version=app.version)
    edited.skill(name="other")(lambda: None)
    await serve(edited)

    assert [each.target for each in await client.discover(f"{app.name}.*")] == [f"{app.name}.other"]
    assert (await handle.event_log())[0].data == {"input": {"token": MASK}}


@pytest.mark.parametrize("wrap", [str, SecretStr], ids=["marked by the schema", "marked by its type"])
@pytest.mark.parametrize(("users", "words"), [("ab", r'"b" at \$.user'), ("aa", "another secret")])
async def test_a_replay_that_sends_another_secret_fails_without_showing_either(app, wrap, users, words):
    tokens, users = iter([f"{SECRET}-1", f"{SECRET}-2"]), iter(users)

    @app.skill
    def check(token: SecretStr, user: str): ...

    @app.traversal
    async def drifts():
        await app.traverse("check", token=wrap(next(tokens)), user=next(users))
        await app.sleep(60)

    async with Sandbox(app, replay=True) as box:
        with pytest.raises(TraversalFailed, match=words) as failure:
            await box.run(drifts)

    assert failure.value.code == "replay_diverged"
    assert SECRET not in failure.value.message + failure.value.traceback


async def test_a_model_is_not_told_the_secrets_in_a_tools_result(label):
    model = ScriptedModel(tool_call(f"{label}_issue"), "Done.")
    app = Agent(label, model=model)

    @app.skill
    def issue() -> tuple[str, Annotated[int, Sensitive], object]:
        return "visible", 987654, SecretStr(SECRET)

    @app.traversal
    async def ask():
        return await app.ai("Go.", tools=["issue"])

    await app.call_local("ask")

    assert json.loads(model.requests[-1].messages[-1]["content"]) == ["visible", MASK, MASK]


async def test_the_console_does_not_start_a_run_with_asterisks_for_a_secret(app, seen, serve, client, console):
    @app.skill
    def check(token: SecretStr):
        seen.append(token.get_secret_value())

    await serve(app)
    handle = await client.submit(check, {"token": SECRET})
    await handle.result(20)
    page = await (await console.get(f"/runs/{handle.id}/")).text()
    again = html.unescape(re.search(r'id="again"[^>]* href="([^"]*)"', page)[1])

    assert "Type the secret" in await (await post(console, again, json=json.dumps({"token": MASK}))).text()
    await post(console, again, json=json.dumps({"token": "typed again"}))
    await until(lambda: seen == [SECRET, "typed again"], "the second run")


async def test_the_admin_hides_a_schedules_secret_and_keeps_it_through_an_edit(app, serve, console, server):
    @app.skill
    def check(token: SecretStr): ...

    await serve(app)
    fields = {"name": app.name, "target": f"{app.name}.check", "cron": "0 7 * * *", "timezone": "UTC"}
    await post(console, "/admin/nodes/schedule/add/", **fields, input=json.dumps({"token": SECRET}))
    page = f"/admin/nodes/schedule/{server.value('SELECT id FROM nodes_schedule WHERE name = %s', app.name)}/change/"
    shown = html.unescape(re.search(r"<textarea[^>]*>\s*(.*?)</", await (await console.get(page)).text(), re.DOTALL)[1])
    await post(console, page, **fields | {"cron": "0 8 * * *"}, input=shown)
    refusals = [
        await post(console, page, **fields | {"target": "other.target"}, input=shown),
        await post(console, page, **fields, input=json.dumps({"token": MASK, "more": 1})),
    ]

    assert json.loads(shown) == {"token": MASK}
    assert ["Type the secret" in await each.text() for each in refusals] == [True, True]
    stored = server.value("SELECT cron || input FROM nodes_schedule WHERE name = %s", app.name)
    assert stored == "0 8 * * *" + json.dumps({"token": SECRET})


HIDDEN = {"writeOnly": True}


@pytest.mark.parametrize(
    ("schema", "sent", "shown"),
    [
        (
            {"properties": {"a": HIDDEN, "b": {}}},
            {"a": [1], "b": 1.5, "misspelt": 2},
            {"a": MASK, "b": 1.5, "misspelt": MASK},
        ),
        ({"properties": {"a": HIDDEN}, "additionalProperties": True}, {"a": None, "b": 2}, {"a": None, "b": 2}),
        ({"properties": {"a": HIDDEN, "next": {"$ref": "#"}}}, {"next": {"a": 1}}, {"next": {"a": MASK}}),
        ({"prefixItems": [{}, {"format": "password"}]}, [1, 2], [1, MASK]),
        ({"properties": {"a": {"type": "object", "properties": {"b": HIDDEN}}}}, {"a": "b=1"}, {"a": MASK}),
        ({"anyOf": [{"$ref": "#"}, 3], "properties": 4, "items": [], "$ref": 5}, {"a": 1}, {"a": 1}),
    ],
)
def test_a_schema_of_any_shape_says_what_is_hidden(schema, sent, shown):
    assert json.loads(bytes(Places([schema]).shown(json.dumps(sent).encode()))) == shown
