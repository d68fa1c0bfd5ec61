"""The list of runs."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from atfgraph import HandlerError, deny_patterns
from tests.console.conftest import copy_showing, is_live, link_for
from tests.support.waiting import forever, until_status


@pytest.fixture
async def node(app, serve):
    app.skill(name="stall")(forever)

    @app.skill(guardrails=[deny_patterns(f"rule-{app.name}", ["secret"], phase="input")])
    async def echo(text: str = ""):
        if text == "fail":
            raise HandlerError("It was asked to.", code="asked_to")

    await serve(app)
    return app.name


def row(page, handle):
    return page.locator(f"#run-{handle.id}")


async def test_runs_appear_live_but_never_move_a_selection_or_reset_a_form(page, node, client):
    await page.goto(f"/runs/?node={node}")
    await expect(page.get_by_role("heading", name="No runs match")).to_be_visible()
    first = await client.submit(f"{node}.stall")
    await expect(row(page, first)).to_contain_text("running")
    await row(page, first).get_by_role("checkbox").check()
    await page.get_by_label("Target").press_sequentially("half typ")
    place = await row(page, first).bounding_box()

    second = await client.submit(f"{node}.echo")
    await first.cancel()

    await expect(row(page, first)).to_contain_text("cancelled")
    await expect(page.get_by_role("button", name="Show new runs")).to_be_visible()
    await expect(row(page, first).get_by_role("checkbox")).to_be_checked()
    await expect(page.get_by_label("Target")).to_have_value("half typ")
    await expect(page.get_by_label("Target")).to_be_focused()
    assert await row(page, first).bounding_box() == place
    await page.get_by_label("Target").fill("")
    await page.get_by_role("button", name="Show new runs").click()
    await expect(row(page, second)).to_be_visible()
    await expect(row(page, first).get_by_role("checkbox")).to_be_checked()


async def test_a_run_being_read_stays_up_to_date_when_newer_ones_fill_the_page(page, node, client):
    read = await client.submit(f"{node}.stall")
    await page.goto(f"/runs/?node={node}")
    await row(page, read).hover()

    await asyncio.gather(*(client.traverse(f"{node}.echo") for _ in range(60)))
    await expect(page.get_by_role("button", name="Show new runs")).to_be_visible()
    await read.cancel()

    await expect(row(page, read)).to_contain_text("cancelled")
    await expect(page.locator("#runs tr:not([inert])")).to_have_count(1)


async def test_filters_live_in_the_address(page, node, client):
    good = await client.submit(f"{node}.echo", session_id=node, labels={node: "a=b"})
    bad = await client.submit(f"{node}.echo", {"text": "fail"})
    refused = await client.submit(f"{node}.echo", {"text": "secret"})
    for handle, status in ((good, "completed"), (bad, "failed"), (refused, "failed")):
        await until_status(handle, status)
    await page.goto(f"/runs/?node={node}")

    await page.get_by_label("State").select_option("failed")

    await expect(page).to_have_url(re.compile(rf"/runs/\?status=failed&node={node}$"))
    await expect(page.locator("#runs tr")).to_have_count(2)
    await expect(row(page, bad)).to_contain_text("asked_to It was asked to.")
    await expect(row(page, refused)).to_contain_text(f"rule-{node} · input guardrail")
    await expect(page.get_by_role("figure").nth(1)).to_contain_text("Failures 2")
    await page.go_back()
    await expect(page.locator("#runs tr")).to_have_count(3)
    for query, wanted in {
        f"session={node}": [good],
        f"label={node}%3Da%3Db": [good],
        f"guardrail=rule-{node}": [refused],
        f"guardrail=*&node={node}": [refused],
        f"id={bad.id[:23]}": [bad],
        f"target={node}.echo&since=1h&caller=key:admin": [refused, bad, good],
        f"node={node}&until=1h": [],
    }.items():
        text = await (await page.request.get(f"/runs/?{query}")).text()
        assert re.findall(r'<tr id="run-(.*?)"', text) == [each.id for each in wanted], query


@pytest.mark.parametrize(
    "query", ["status=odd", "id=xyz", "since=soon", "since=2027-13-45T00:00", "node=a.b", "target=%00", "before=9e99"]
)
async def test_a_filter_that_makes_no_sense_does_not_break_the_page(console, query):
    assert (await console.get(f"/runs/?{query}")).status in (200, 400)


async def test_a_lost_connection_shows_reconnects_and_catches_up(stranger, relay, node, client):
    await stranger.goto(f"{relay.url}{await link_for(client)}?next=/runs/?node={node}")
    await is_live(stranger)

    relay.flowing.clear()
    relay.cut(cleanly=True)
    await expect(stranger.locator("#connection")).to_have_text("Reconnecting…")
    missed = await client.submit(f"{node}.echo")
    await missed.result()
    relay.flowing.set()

    await expect(row(stranger, missed)).to_contain_text("completed")
    await is_live(stranger)
    stranger.errors[:] = [each for each in stranger.errors if not re.search("WebSocket|net::ERR", each)]


async def test_a_run_that_failed_with_a_child_shows_the_error_that_began_it(console, app, serve, client):
    @app.traversal()
    async def descend(levels: int):
        if not levels:
            raise HandlerError("The well is dry.", code="dry")
        await app.traverse("descend", levels=levels - 1)

    await serve(app)
    await until_status(await client.submit(f"{app.name}.descend", {"levels": 3}), "failed")

    shown = await (await console.get(f"/runs/?node={app.name}")).text()

    assert f"<code>dry</code> The well is dry. · {app.name}.descend" in shown


async def test_a_page_that_does_not_ask_again_is_sent_only_one_copy(console, server, node, client):
    async with (
        console.ws_connect("/live/", origin=server.url) as stalled,
        console.ws_connect("/live/", origin=server.url) as attentive,
    ):
        await stalled.send_json({"url": f"/runs/?node={node}"})
        for _ in range(3):
            await copy_showing(attentive, f"/runs/?node={node}", (await client.submit(f"{node}.echo")).id)

        assert (await stalled.receive_str()).startswith("0 200\n")
        with pytest.raises(TimeoutError):
            await stalled.receive(timeout=0.05)
