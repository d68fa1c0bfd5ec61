"""A run's page."""

import asyncio
import json
import re

import pytest
import zstandard
from playwright.async_api import expect

from atfgraph import HandlerError, RetryableError, current_context, deny_patterns
from atfgraph.testing.scripted import ScriptedModel
from tests.console.conftest import is_live
from tests.support.waiting import forever, until_status


def panel(page):
    return page.get_by_role("complementary", name="Step")


async def test_it_opens_on_the_deepest_failure_and_a_retry_reuses_the_rest(page, app, serve, client):
    broken = {37}

    @app.skill()
    async def leaf(n: int):
        if n in broken:
            raise HandlerError(f"Leaf {n} broke.", code="broken")

    @app.traversal()
    async def fan():
        ends = await asyncio.gather(*(app.traverse("leaf", n=n) for n in range(40)), return_exceptions=True)
        if error := next(filter(None, ends), None):
            raise error

    await serve(app)
    handle = await client.submit(f"{app.name}.fan")
    await until_status(handle, "failed")
    await page.goto(f"/runs/{handle.id}/")
    steps = page.locator("#tree [id^=step-]")

    await expect(panel(page)).to_contain_text('"n": 37')
    await expect(page.locator("#tree .summary")).to_contain_text(re.compile("40 steps.*1 failed.*39 completed"))
    await expect(steps.nth(1)).to_contain_text("broken")
    await panel(page).get_by_text("Traceback", exact=True).click()
    await page.get_by_role("button", name="Show 34 more").click()
    await expect(steps).to_have_count(41)
    await expect(panel(page).get_by_text("raise HandlerError")).to_be_visible()
    await page.keyboard.press("j")
    await expect(panel(page)).to_contain_text('"n": 0')
    await page.reload()
    await expect(panel(page)).to_contain_text('"n": 0')
    await page.get_by_role("link", name="Graph", exact=True).click()
    await page.locator(f"#box-{handle.id}").click()
    await expect(panel(page).get_by_role("heading", level=2)).to_have_text(f"{app.name}.fan")

    broken.clear()
    await page.get_by_role("button", name="Retry from the failure").click()
    await expect(page.locator("#run-state")).to_have_text("completed")
    await expect(page.locator("#tree")).to_contain_text("reused")


async def test_a_step_shows_its_attempts_and_tokens_as_they_come_and_can_be_cancelled(page, app, serve, client):
    go = asyncio.Event()
    app.model = ScriptedModel("Take the ferry.", name="ferry-model")

    @app.skill(max_attempts=2)
    async def think():
        if current_context().attempt == 1:
            raise RetryableError("Not yet.")
        await go.wait()
        await app.note("Asking now")
        async for _ in app.ai_stream("What now?"):
            pass
        await forever()

    @app.traversal()
    async def parent():
        await app.traverse("think")

    await serve(app)
    handle = await client.submit(f"{app.name}.parent")
    await page.goto(f"/runs/{handle.id}/")
    await expect(panel(page)).to_contain_text(f"Held up by {app.name}.think")
    await page.locator("#tree").get_by_role("link", name=f"{app.name}.think").click()
    await expect(page.locator("#attempt-1")).to_contain_text("Not yet.")
    go.set()

    await expect(page.locator("#streamed")).to_contain_text("Take the ferry.")
    await expect(page.locator("#notes")).to_contain_text("Asking now")
    await expect(page.locator("#models")).to_contain_text("ferry-model")
    await expect(page.locator("#tree [aria-current] .bar:not(.is-queue)")).to_have_count(2)
    await page.get_by_role("button", name="Cancel run").click()
    await expect(page.locator("#tree [aria-current]")).to_contain_text("cancelled")
    assert (await handle.get()).status == "cancelled"
    await page.goto("/usage/")
    await expect(page.locator("main")).to_contain_text("ferry-model")


async def test_a_reply_held_for_guardrails_shows_only_once_its_step_completes(console, server, app, serve, client):
    asked, go = asyncio.Event(), asyncio.Event()
    app.model = ScriptedModel("unchecked words")

    @app.skill(guardrails=[deny_patterns("polite", ["rude"], phase="output")])
    async def answer():
        await app.ai("Well?")
        asked.set()
        await go.wait()

    await serve(app)
    handle = await client.submit(f"{app.name}.answer")
    await asked.wait()
    record = server.value("SELECT id FROM runs_record WHERE step_id = %s AND kind = 'held_model'", handle.id)

    async def shows():
        pages = [await console.get(f"/runs/{handle.id}/{rest}") for rest in ("", f"replies/{record}/")]
        return ["unchecked words" in await each.text() for each in pages]

    assert await shows() == [False, False]
    go.set()
    await handle.result()
    assert await shows() == [True, True]


async def test_a_large_payload_is_previewed_and_downloads_whole(page, app, serve, client):
    @app.skill()
    async def echo(text: str, big: int):
        return big

    await serve(app)
    sent = {"text": "é" * 2_500_000, "big": 10**30}
    handle = await client.submit(f"{app.name}.echo", sent)
    await handle.result()
    await page.goto(f"/runs/{handle.id}/")

    whole = await page.get_by_role("link", name="Download all of it").get_attribute("href")
    assert len(await page.content()) < 100_000
    assert json.loads(await (await page.request.get(whole)).body()) == sent
    (step,) = json.loads(await (await page.request.get(f"/runs/{handle.id}/download/")).body())["steps"]
    assert (step["id"], step["input"], step["result"]) == (handle.id, sent, 10**30)


@pytest.mark.parametrize(("view", "prefix"), [("timeline", "step"), ("graph", "box")])
async def test_new_steps_wait_rather_than_move_those_being_read(page, app, serve, client, view, prefix):
    go = asyncio.Event()

    @app.skill()
    async def leaf(): ...

    @app.traversal()
    async def early():
        await go.wait()
        await asyncio.gather(app.traverse("leaf"), app.traverse("leaf"))

    @app.traversal()
    async def parent():
        await asyncio.gather(app.traverse("early"), app.traverse("leaf"))

    await serve(app)
    handle = await client.submit(f"{app.name}.parent")
    await page.goto(f"/runs/{handle.id}/?view={view}")
    steps = page.locator(f"#path [id^={prefix}-]")
    await expect(steps).to_have_count(3)
    read = page.locator("#" + await steps.last.get_attribute("id"))
    await read.hover()
    place = await read.bounding_box()

    go.set()

    await expect(page.locator("#run-state")).to_have_text("completed")
    await expect(steps.nth(1)).to_contain_text("completed")
    assert await read.bounding_box() == place
    await page.get_by_role("button", name="Show new steps").click()
    await expect(steps).to_have_count(5)


async def test_a_fold_that_is_being_read_keeps_its_steps_as_others_come_to_the_front(page, app, serve, client):
    go = asyncio.Event()

    @app.skill()
    async def leaf(n: int):
        await (go.wait() if n < 6 else forever())

    @app.traversal()
    async def fan():
        await asyncio.gather(*(app.traverse("leaf", n=n) for n in range(20)))

    await serve(app)
    handle = await client.submit(f"{app.name}.fan")
    await page.goto(f"/runs/{handle.id}/")
    await expect(page.locator("#tree .summary")).to_contain_text("20 steps")
    leaves = page.locator("#tree .depth-1:not(.summary)")
    await leaves.first.hover()

    go.set()

    await expect(leaves.locator(".state")).to_have_text(["completed"] * 6)
    await page.mouse.move(0, 0)
    await expect(leaves.first).not_to_contain_text("completed")
    await handle.cancel()


async def test_the_part_of_a_panel_that_is_being_read_stays_where_it_is(page, app, serve, client):
    go = asyncio.Event()

    @app.skill()
    async def work(fails: bool):
        await go.wait()
        if fails:
            raise HandlerError("Line\n" * 8)

    await serve(app)
    for fails, status in ((False, "completed"), (True, "failed")):
        go.clear()
        handle = await client.submit(f"{app.name}.work", {"fails": fails})
        await until_status(handle, "running")
        await page.goto(f"/runs/{handle.id}/")
        await is_live(page)
        await page.locator("#input").hover()
        top = (await page.locator("#input").bounding_box())["y"]

        go.set()

        await expect(page.locator("#run-state")).to_have_text(status)
        assert (await page.locator("#input").bounding_box())["y"] == pytest.approx(top, abs=1)


async def test_counts_say_when_a_run_is_too_large_to_count_whole(console, server, app, serve, client):
    @app.skill()
    async def leaf(): ...

    @app.traversal()
    async def parent():
        await app.traverse("leaf")

    await serve(app)
    handle = await client.submit(f"{app.name}.parent")
    await handle.result()
    server.sql(
        "INSERT INTO runs_step SELECT copy.* FROM runs_step AS step, generate_series(1, 25100) AS n,"
        " jsonb_populate_record(step, jsonb_build_object('id', md5(step.id || ':' || n))) AS copy"
        " WHERE step.parent_id = %s",
        handle.id,
    )

    shown = await (await console.get(f"/runs/{handle.id}/")).text()

    server.sql("DELETE FROM runs_step WHERE parent_id = %s", handle.id)
    assert "25,000+ steps" in shown
    assert "a count with + may be higher" in shown


async def test_a_download_has_the_error_of_a_deep_failure_only_once(console, app, serve, client):
    @app.traversal()
    async def descend(levels: int):
        if not levels:
            raise HandlerError("It broke.\n" + "detail " * 400)
        await app.traverse("descend", levels=levels - 1)

    await serve(app)
    handle = await client.submit(f"{app.name}.descend", {"levels": 10})
    await until_status(handle, "failed")

    *above, deepest = (await (await console.get(f"/runs/{handle.id}/download/")).json())["steps"]

    assert deepest["error"]["message"].count("detail") == 400
    for step in above:
        assert "detail detail" not in json.dumps(step)
        assert step["error"]["details"]["cause"]["step_id"] == deepest["id"]
        assert 'await app.traverse("descend"' in step["error"]["traceback"]


async def test_a_download_waits_for_a_reader_that_has_stopped(console, server, app, serve, client):
    @app.skill()
    async def large():
        return "x" * 4_000_000

    @app.traversal()
    async def parent():
        for _ in range(12):
            await app.traverse("large")

    await serve(app)
    handle = await client.submit(f"{app.name}.parent")
    await handle.result()
    address = f"/runs/{handle.id}/download/"
    stalled = await console.get(address)
    await (await console.get(address)).read()  # By its end, a server that did not wait would have read everything.

    server.sql("UPDATE runs_blob SET body = %s WHERE root_id = %s", zstandard.compress(b'"later"'), handle.id)

    assert (await stalled.json())["steps"][-1]["result"] == "later"
