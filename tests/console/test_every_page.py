"""What holds on every page, with markup in everything that a user can write."""

import asyncio
from typing import Annotated
from urllib.parse import quote

import pytest
from axe_playwright_python.async_playwright import Axe
from pydantic import Field

from atfgraph import Guardrail, HandlerError
from atfgraph.testing.scripted import ScriptedModel
from tests.support.waiting import until, until_status

MARKUP = """"'></pre></textarea></title><mark class="injected">x</mark>"""


@pytest.fixture
async def addresses(app, serve, client, server):
    app.model = ScriptedModel(MARKUP, name=MARKUP, repeat=True)

    @app.skill(guardrails=[Guardrail(MARKUP, lambda value: [MARKUP], "input")])
    async def guarded(): ...

    @app.skill(description=MARKUP, tags=[MARKUP])
    async def broken(text: Annotated[str, Field(description=MARKUP)] = MARKUP):
        raise HandlerError(MARKUP, code=MARKUP)

    @app.traversal()
    async def everything(value: dict):
        await app.note(MARKUP, tags=[MARKUP])
        for scope in (app.memory.run, app.memory.session, app.memory.node):
            await scope.set(MARKUP, value)
        async for _ in app.ai_stream(MARKUP):
            pass
        await asyncio.gather(app.traverse("guarded"), app.traverse("broken", text=MARKUP), return_exceptions=True)
        await app.approval(MARKUP, data=value, approvers=["key:*", MARKUP])

    await serve(app)
    options = {"session_id": MARKUP + app.name, "labels": {MARKUP: MARKUP, "items": "1"}}
    run = await client.submit(f"{app.name}.everything", {"value": {MARKUP: [MARKUP]}}, **options)
    failed = await client.submit(f"{app.name}.broken", {"text": MARKUP})
    await until_status(failed, "failed")
    await until(lambda: server.sql("SELECT 1 FROM runs_wait WHERE root_id = %s", run.id), "the approval")
    yield [
        f"/runs/?node={app.name}",
        f"/runs/?id={quote(MARKUP)}&label={quote(MARKUP)}",
        f"/runs/{run.id}/?step={run.id}",
        f"/runs/{run.id}/?view=graph",
        f"/runs/{failed.id}/",
        f"/nodes/{app.name}/",
        f"/nodes/start/{app.name}.broken/",
        f"/nodes/start/{app.name}.broken/?from={failed.id}",
        "/approvals/",
        f"/sessions/?id={quote(MARKUP + app.name)}",
        f"/sessions/turns/?id={quote(MARKUP + app.name)}&caller=key:admin",
        "/usage/",
        f"/admin/runs/step/?q={failed.id}",
        f"/admin/runs/step/{failed.id}/change/",
        f"/admin/runs/guardrailfailure/?q={run.id}",
    ]
    await run.cancel()


async def test_markup_stays_text_and_pages_are_accessible_in_both_themes_and_fit_a_phone(page, addresses):
    plain = ["/nodes/", "/schedules/", "/admin/", "/admin/try/", "/admin/policies/accesspolicy/add/", "/sign-in/"]
    problems = []
    for address in addresses + plain:
        await page.set_viewport_size({"width": 1280, "height": 800})
        await page.goto(address)
        assert await page.locator(".injected").count() == 0, address
        assert address in plain or "mark class=" in await page.content(), address
        await page.evaluate(Axe().axe_script)
        for scheme, rules in (("light", {}), ("dark", {"runOnly": ["color-contrast"]})):
            await page.emulate_media(color_scheme=scheme)
            options = {"resultTypes": ["violations"], "preload": False, **rules}
            found = await page.evaluate("async options => (await axe.run(options)).violations", options)
            serious = [each for each in found if each["impact"] in ("serious", "critical")]
            problems += [(address, scheme, each["id"], each["nodes"][0]["html"][:200]) for each in serious]
        await page.set_viewport_size({"width": 375, "height": 800})
        if await page.evaluate("document.documentElement.scrollWidth") > 375:
            problems.append((address, "is wider than a phone"))

    assert not problems, "\n".join(map(str, problems))
